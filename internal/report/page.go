package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"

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

// Scope names the namespace or the cluster.
func (r Report) Scope() string {
	if r.Namespace == "" {
		return "all namespaces"
	}
	return "the namespace " + r.Namespace
}

// Period is in UTC.
func (r Report) Period() string {
	const layout = "2006-01-02 15:04"
	return r.Since.UTC().Format(layout) + " to " + r.Until.UTC().Format(layout) + " UTC"
}

// WorstDay is the most deaths that a day has.
func (r Report) WorstDay() (most int) {
	for _, day := range r.Days {
		most = max(most, day.Deaths)
	}
	return most
}

// WriteHTML writes one page that loads nothing else, and has no script.
func (r Report) WriteHTML(to io.Writer) error {
	const maxLabels = 15
	return page.Execute(to, struct {
		Report
		Worst          []Workload
		HoursExplained string
		// Crowded leaves out the days' labels.
		Crowded bool
	}{r, r.Workloads[:min(len(r.Workloads), WorstWorkloads)], HoursExplained, len(r.Days) > maxLabels})
}
