package report

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"time"

	"epitaph.dev/epitaph/internal/text"
)

//go:embed page.html
var pageSource string

// WorstWorkloads is how many a table shows.
const WorstWorkloads = 10

// HoursExplained says what the hours are.
const HoursExplained = "Hours lost are requests times the time that a pod had run. " +
	"Pods of Deployments, StatefulSets and DaemonSets lose none."

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"escape":  text.Escape,
	"hours":   Hours,
	"percent": func(part, whole int) string { return Percent(float64(part), float64(whole)) },
	"share":   Percent,
	"divides": func(by, n int) bool { return n%by == 0 },
}).Parse(pageSource))

// Hours has two decimals only for a small amount.
func Hours(hours float64) string {
	switch {
	case hours == 0:
		return "0"
	case hours < 10:
		return fmt.Sprintf("%.2f", hours)
	}
	return fmt.Sprintf("%.0f", hours)
}

// Percent is 0% of nothing.
func Percent(part, whole float64) string {
	if whole == 0 {
		return "0%"
	}
	return fmt.Sprintf("%.0f%%", 100*part/whole)
}

// Scope names the namespace and the cluster.
func (r Report) Scope() string {
	scope := "the namespace " + r.Namespace
	if r.Namespace == "" {
		scope = "all namespaces"
	}
	if r.Cluster != "" {
		scope += " of " + r.Cluster
	}
	return scope
}

// Change is a count's against the period before, such as "+3". It is empty where that is not known.
func (r Report) Change(now, before int) string {
	if r.Before == nil {
		return ""
	}
	return fmt.Sprintf("%+d", now-before)
}

// Comparison is a sentence on the period before.
func (r Report) Comparison() string {
	length := text.Duration(r.Until.Sub(r.Since))
	if r.Before == nil {
		return "The records do not cover the " + length + " before, so there is no comparison."
	}
	return fmt.Sprintf("The %s before have %d on record, so the change is %s, and %s for the platform's.", length, r.Before.Total.Deaths,
		r.Change(r.Total.Deaths, r.Before.Total.Deaths), r.Change(r.Platform.Deaths, r.Before.Platform.Deaths))
}

// Step names that of the trend.
func (r Report) Step() string {
	step := time.Duration(r.StepSeconds) * time.Second
	return cmp.Or(map[time.Duration]string{time.Minute: "minute", time.Hour: "hour", 24 * time.Hour: "day"}[step], text.Duration(step))
}

// Name is a point's start, in UTC.
func (r Report) Name(p Point) string {
	switch {
	case r.Step() == "day":
		return p.Start.Format(time.DateOnly)
	case r.Until.Sub(r.Since) > 25*time.Hour:
		return p.Start.Format("Mon 15:04")
	}
	return p.Start.Format("15:04")
}

// Period is in UTC.
func (r Report) Period() string {
	const layout = "2006-01-02 15:04"
	return r.Since.UTC().Format(layout) + " to " + r.Until.UTC().Format(layout) + " UTC"
}

// Highest is the most deaths that a point of the trend has.
func (r Report) Highest() (most int) {
	for _, point := range r.Trend {
		most = max(most, point.Deaths)
	}
	return most
}

// WriteHTML writes one page that loads nothing else, and has no script.
func (r Report) WriteHTML(to io.Writer) error {
	const maxLabels = 13
	return page.Execute(to, struct {
		Report
		Worst          []Workload
		HoursExplained string
		// LabelEvery thins the trend's labels.
		LabelEvery int
	}{r, r.Workloads[:min(len(r.Workloads), WorstWorkloads)], HoursExplained, (len(r.Trend)-1)/maxLabels + 1})
}
