package report

import (
	"cmp"
	"slices"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// The groups that no label's value names.
const (
	noValue     = "(none)"
	mixedValues = "(mixed)"
)

// Group has the deaths with one value of a label.
type Group struct {
	Value string `json:"value"`
	Totals
	// DeathsBefore counts only where the report has Before.
	DeathsBefore int `json:"deathsBefore,omitempty"`
}

// before returns the deaths of as long a period just before the input's, if no trimming has cut that short.
func (in Input) before() (found []deaths, known bool) {
	end := in.Since
	in.Since = end.Add(-in.Until.Sub(end))
	if len(missing(in.Records, in.Since, in.Until)) > 0 {
		return nil, false
	}
	for _, d := range in.collect().deaths {
		if d.Span, _ = d.Split(end); d.Count > 0 {
			found = append(found, d)
		}
	}
	return found, true
}

func (r *Report) compareWith(before []deaths) {
	r.Before = new(totalsOf(before))
	counts := map[api.Workload]int{}
	for _, d := range before {
		counts[d.workload()] += int(d.Count)
	}
	for i, w := range r.Workloads {
		r.Workloads[i].DeathsBefore = counts[w.Workload]
	}
}

func (d deaths) value(label string) string {
	if d.trimmed && slices.Contains(d.of.Trimmed.MixedLabels, label) {
		return mixedValues
	}
	return cmp.Or(d.of.Record.Labels[label], noValue)
}

// byLabel puts the group with the most deaths first. It has those too that had deaths only before.
func byLabel(label string, all, before []deaths) (groups []Group) {
	now := map[string][]deaths{}
	counts := map[string]int{}
	for _, d := range before {
		counts[d.value(label)] += int(d.Count)
		now[d.value(label)] = nil
	}
	for _, d := range all {
		now[d.value(label)] = append(now[d.value(label)], d)
	}
	for value, own := range now {
		groups = append(groups, Group{Value: value, Totals: totalsOf(own), DeathsBefore: counts[value]})
	}
	slices.SortFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Total.Deaths, a.Total.Deaths), cmp.Compare(a.Value, b.Value))
	})
	return groups
}
