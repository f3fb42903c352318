package why

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/output"
)

const (
	// together is the longest pause between the deaths of one incident, where no connection ties them.
	together = 30 * time.Second
	// tooClose allows for the nodes' clocks, and for a program that fails before it says so.
	tooClose = time.Second
)

// The grounds for an incident's order.
const (
	byConnections = "Connections"
	byTime        = "Time"
	notKnown      = "TooClose"
)

// incident is the latest in which several of an owner's pods failed together.
type incident struct {
	First member `json:"first"`
	// Order says what puts that one first.
	Order      string         `json:"order"`
	ReasonCode api.ReasonCode `json:"reasonCode"`
	Reason     string         `json:"reason,omitempty"`
	// Others are its followers or, without those, the pods that failed with it. The first of them failed that much later.
	Others            []member `json:"others"`
	MillisecondsLater *int64   `json:"millisecondsLater,omitempty"`
}

type member struct {
	Pod   string    `json:"pod"`
	UID   types.UID `json:"uid"`
	Index string    `json:"index,omitempty"`
}

func memberOf(r *api.PodRecord) member { return member{r.PodName, r.PodUID, r.Index} }

func (m member) String() string {
	if m.Index == "" {
		return "Pod " + m.Pod
	}
	return fmt.Sprintf("Rank %s (%s)", m.Index, m.Pod)
}

// latestIncident takes deaths with the latest first. It returns nil where the latest was alone.
func latestIncident(deaths []api.PodEpitaph) *incident {
	attempt, clean := latestAttempt(deaths)
	followers := map[string][]*api.PodRecord{}
	var most string
	for _, e := range deaths {
		if first := e.Record.Follows(); first != nil {
			followers[first.PodUid] = append(followers[first.PodUid], &e.Record)
		}
	}
	for _, r := range attempt {
		first := string(r.PodUID)
		if r.Follows() != nil {
			first = r.Follows().PodUid
		}
		if len(followers[first]) > len(followers[most]) {
			most = first
		}
	}
	if most != "" {
		return followed(deaths, followers[most])
	}
	undated := func(r *api.PodRecord) bool { return r.Began == nil || r.Restart }
	if len(attempt) < 2 || !clean || slices.ContainsFunc(attempt, undated) {
		return nil
	}
	slices.SortStableFunc(attempt, byBeginning)
	found := newIncident(attempt[0], attempt[1:])
	found.Order = byTime
	if attempt[1].Began.Sub(attempt[0].Began.Time) < tooClose {
		found.Order = notKnown
	}
	return found
}

// latestAttempt returns the deaths just before the latest, of pods that ran at the same time as that one. It is clean unless one of them was
// running at a yet earlier death.
func latestAttempt(deaths []api.PodEpitaph) (attempt []*api.PodRecord, clean bool) {
	ranAt := func(r *api.PodRecord, at time.Time) bool { return r.Started == nil || r.Started.Time.Before(at) }
	for i := range deaths {
		r := &deaths[i].Record
		if i > 0 && (attempt[i-1].Time.Sub(r.Time.Time) > together || !ranAt(attempt[0], r.Time.Time)) {
			return attempt, !slices.ContainsFunc(attempt, func(later *api.PodRecord) bool { return ranAt(later, r.Time.Time) })
		}
		attempt = append(attempt, r)
	}
	return attempt, true
}

func byBeginning(a, b *api.PodRecord) int {
	began := func(r *api.PodRecord) time.Time {
		if r.Began == nil {
			return r.Time.Time
		}
		return r.Began.Time
	}
	return began(a).Compare(began(b))
}

// followed also works where the first failure's own record is missing.
func followed(deaths []api.PodEpitaph, followers []*api.PodRecord) *incident {
	named := followers[0].Follows()
	first := &api.PodRecord{PodName: named.PodName, PodUID: types.UID(named.PodUid), Index: named.Index, ReasonCode: api.ReasonCode(named.ReasonCode)}
	same := func(e api.PodEpitaph) bool {
		return e.Record.PodUID == first.PodUID && e.Record.ReasonCode == first.ReasonCode
	}
	if i := slices.IndexFunc(deaths, same); i >= 0 {
		first = &deaths[i].Record
	}
	slices.SortStableFunc(followers, byBeginning)
	found := newIncident(first, followers)
	found.Order = byConnections
	return found
}

func newIncident(first *api.PodRecord, others []*api.PodRecord) *incident {
	found := &incident{First: memberOf(first), ReasonCode: first.ReasonCode, Reason: first.Reason}
	for _, r := range others {
		found.Others = append(found.Others, memberOf(r))
	}
	if first.Began != nil && others[0].Began != nil {
		found.MillisecondsLater = new(max(others[0].Began.Sub(first.Began.Time).Milliseconds(), 0))
	}
	return found
}

// names gives ranks where each pod has one of its own.
func names(members []member) string {
	ranks := output.Distinct(members, func(m member) string { return m.Index })
	plural := output.OnlyIf(len(members) > 1, "s")
	if len(ranks) < len(members) || slices.Contains(ranks, "") {
		return "Pod" + plural + " " + output.JoinFirst(output.Distinct(members, func(m member) string { return m.Pod }), 3)
	}
	slices.SortFunc(ranks, func(a, b string) int {
		x, _ := strconv.Atoi(a) // the aggregator has checked them
		y, _ := strconv.Atoi(b)
		return x - y
	})
	return "Rank" + plural + " " + output.JoinFirst(ranks, 8)
}

func (i *incident) print(p *output.Printer) {
	var later string
	if i.MillisecondsLater != nil {
		later = text.Duration(time.Duration(*i.MillisecondsLater)*time.Millisecond) + " later"
	}
	if i.Order == notKnown {
		p.Line("%s failed together. Which was first is too close to call.", names(append([]member{i.First}, i.Others...)))
		return
	}
	p.Line("%s failed first: %s", i.First, cmp.Or(i.Reason, string(i.ReasonCode)+"."))
	if i.Order == byTime {
		p.Line("%s failed from %s. Only the order in time says so: no lost connection ties the deaths together.", names(i.Others), later)
		return
	}
	p.Line("%s", strings.TrimSuffix(fmt.Sprintf("%s only followed, after losing a connection %s", names(i.Others), later), " ")+".")
}
