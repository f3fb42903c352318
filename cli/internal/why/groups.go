package why

import (
	"cmp"
	"slices"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/output"
)

// groups has a workload's deaths of one cause and one error together, the latest first. Workloads share a group only if their latest
// deaths have the same sentence. The latest incident's first failure leads, and followers come last.
func (ex explanation) groups() [][]api.PodEpitaph {
	type cause struct {
		code        api.ReasonCode
		fault       api.Fault
		workload    api.Workload
		sentence    string
		fingerprint string
		follows     bool
	}
	latest := map[cause]string{}
	groups := output.GroupBy(ex.pods, func(e api.PodEpitaph) cause {
		own := cause{fault: e.Record.Fault, workload: history.WorkloadOf(e), follows: e.Record.Follows() != nil}
		own.code, own.fingerprint = e.Record.Origin()
		latest[own] = cmp.Or(latest[own], e.Record.Reason)
		own.sentence, own.workload = latest[own], api.Workload{}
		return own
	})
	isFirst := func(e api.PodEpitaph) bool { return ex.incident != nil && e.Record.PodUID == ex.incident.First.UID }
	place := func(group []api.PodEpitaph) int {
		switch {
		case group[0].Record.Follows() != nil:
			return 2
		case slices.ContainsFunc(group, isFirst):
			return 0
		}
		return 1
	}
	slices.SortStableFunc(groups, func(a, b []api.PodEpitaph) int { return place(a) - place(b) })
	return groups
}

// group is one of those, for -o json. For followers, the code and the fingerprint are their first failure's.
type group struct {
	ReasonCode  api.ReasonCode `json:"reasonCode"`
	Fault       api.Fault      `json:"fault"`
	Retryable   api.Retryable  `json:"retryable"`
	Fingerprint string         `json:"fingerprint,omitempty"`
	Headline    string         `json:"headline,omitempty"`
	Followers   bool           `json:"followers,omitempty"`
	Pods        []string       `json:"pods"`
}

func (ex explanation) describeGroups() (all []group) {
	for _, deaths := range ex.groups() {
		r := &deaths[0].Record
		g := group{
			Fault: r.Fault, Retryable: r.Retryable, Headline: ex.words.Headline(&deaths[0]), Followers: r.Follows() != nil,
			Pods: output.Distinct(deaths, func(e api.PodEpitaph) string { return e.Record.PodName }),
		}
		g.ReasonCode, g.Fingerprint = r.Origin()
		all = append(all, g)
	}
	return all
}
