package report

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const day = 24 * time.Hour

var now = time.Date(2026, 3, 8, 12, 0, 0, 0, time.UTC)

var requests = corev1.ResourceList{"cpu": resource.MustParse("500m"), "memory": resource.MustParse("4Gi"), "nvidia.com/gpu": resource.MustParse("2")}

// died is a pod that had run for two hours.
func died(owner string, code api.ReasonCode, ago time.Duration) api.PodEpitaph {
	kind, name, _ := strings.Cut(owner, "/")
	return api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{Namespace: "batch"}, Record: api.PodRecord{
		Owner: &api.Owner{Kind: kind, Name: name, UID: types.UID(name)}, ReasonCode: code, Fault: code.Info().Fault,
		Time: metav1.NewTime(now.Add(-ago)), Requests: requests, RanSeconds: 7200, Advice: fmt.Sprint(code, " ", ago),
	}}
}

func week(records []api.PodEpitaph, pods ...Placement) Report {
	return Make(Input{Since: now.Add(-7 * day), Until: now, Records: records, Pods: pods, Counts: func(api.Fault) bool { return true }})
}

func TestSums(t *testing.T) {
	loop := died("Deployment/web", api.Crashed, 0)
	loop.Record.Restart = true
	for _, ago := range []time.Duration{8 * day, day} {
		tally := died("", api.Crashed, ago).Record
		loop.Record.Earlier = append(loop.Record.Earlier, tally.Tally())
		loop.Record.Earlier[len(loop.Record.Earlier)-1].Count = 10
	}
	r := week([]api.PodEpitaph{
		died("Job/train", api.NodeKernelPanic, 0), died("Job/train", api.ContainerOOM, day), died("Job/train", api.ContainerOOM, 2*day),
		died("Job/train", api.ContainerOOM, 8*day), died("Job/fine", api.Completed, 0), loop,
	})
	got := fmt.Sprint(r.Total, r.Platform, r.Causes, len(r.Days), r.Days[5:], r.Workloads[0].Sum, r.Workloads[1].Sum, r.Workloads[1].Advice)
	want := "{14 3 24 12} {1 1 8 4} [{Crashed Workload {11 0 0 0}} {ContainerOOM Workload {2 2 16 8}} {NodeKernelPanic Node {1 1 8 4}}] " +
		"8 [{2026-03-06 1 0} {2026-03-07 11 0} {2026-03-08 2 1}] {11 0 0 0} {3 3 24 12}ContainerOOM 24h0m0s"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

// fleet has 20 nodes with 20 pods each, of five Jobs. dies gives a pod's code, or none.
func fleet(dies func(node, job int) api.ReasonCode) Report {
	var records []api.PodEpitaph
	var pods []Placement
	for i := range 400 {
		node, job := i/20, i%5
		p := Placement{Namespace: "batch", Pod: types.UID(fmt.Sprint("pod", i)), Controller: types.UID(fmt.Sprint(job)), Node: fmt.Sprint("node", node)}
		pods = append(pods, p)
		if code := dies(node, job); code != "" {
			e := died(fmt.Sprint("Job/", job), code, 0)
			e.Record.PodUID, e.Record.NodeName = p.Pod, p.Node
			e.Record.Earlier = slices.Repeat([]api.Tally{e.Record.Tally()}, 5)
			records = append(records, e)
		}
	}
	return week(records, pods...)
}

func TestWhichNodesAreNamed(t *testing.T) {
	when := func(holds bool, code api.ReasonCode) api.ReasonCode {
		return map[bool]api.ReasonCode{true: code}[holds]
	}
	random := rand.New(rand.NewPCG(1, 0))
	for name, c := range map[string]struct {
		dies func(node, job int) api.ReasonCode
		want string
	}{
		"a Job that crashes on one node only": {func(node, job int) api.ReasonCode { return when(node == 3 && job == 0, api.Crashed) }, "[node3]"},
		"a node that reboots":                 {func(node, _ int) api.ReasonCode { return when(node == 7, api.NodeRebooted) }, "[node7]"},
		"a Job that crashes everywhere":       {func(_, job int) api.ReasonCode { return when(job == 0, api.Crashed) }, "[]"},
		"a drained node":                      {func(node, _ int) api.ReasonCode { return when(node == 7, api.Deleted) }, "[]"},
		"chance":                              {func(int, int) api.ReasonCode { return when(random.IntN(5) == 0, api.Crashed) }, "[]"},
	} {
		var got []string
		for _, node := range fleet(c.dies).Nodes {
			got = append(got, node.Name)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestABrokenJobDoesNotConvictItsOnlyNode(t *testing.T) {
	var records []api.PodEpitaph
	var pods []Placement
	for i := range 50 {
		e := died("Job/pinned", api.Crashed, 0)
		e.Record.PodUID, e.Record.NodeName = types.UID(fmt.Sprint("dead", i)), "node0"
		records = append(records, e)
		pods = append(pods, Placement{Pod: types.UID(fmt.Sprint("well", i)), Controller: "other", Node: fmt.Sprint("node", i)})
	}
	if got := week(records, pods...).Nodes; len(got) != 0 {
		t.Errorf("got %v", got)
	}
}

func TestPodsThatClaimAnotherNamespacesOwnerConvictNoNode(t *testing.T) {
	var records []api.PodEpitaph
	var pods []Placement
	for i := range 50 {
		e := died("Job/pinned", api.Crashed, 0)
		e.Record.PodUID, e.Record.NodeName = types.UID(fmt.Sprint("dead", i)), "node0"
		records = append(records, e)
		pods = append(pods, Placement{Namespace: "hostile", Pod: types.UID(fmt.Sprint("well", i)), Controller: "pinned", Node: fmt.Sprint("node", i)})
	}
	if got := week(records, pods...).Nodes; len(got) != 0 {
		t.Errorf("got %v", got)
	}
}

func TestAnEarlierReleasesDayIsNotCountedWholeInAnHour(t *testing.T) {
	loop := died("Deployment/web", api.Crashed, time.Minute)
	loop.CreationTimestamp = metav1.NewTime(now.Add(-12 * time.Hour))
	loop.Record.Restart = true
	loop.Record.Earlier = []api.Tally{{Last: metav1.NewTime(now.Add(-6 * time.Minute)), ReasonCode: api.Crashed, Count: 143}}
	r := Make(Input{Since: now.Add(-time.Hour), Until: now, Records: []api.PodEpitaph{loop}, Counts: func(api.Fault) bool { return true }})
	if r.Total.Deaths != 12 || !strings.Contains(strings.Join(r.Incomplete, " "), "between 1 and 144 deaths") {
		t.Errorf("got %d, and %q", r.Total.Deaths, r.Incomplete)
	}
	if r := week([]api.PodEpitaph{loop}); r.Total.Deaths != 144 || r.Incomplete != nil {
		t.Errorf("in a week: got %d, and %q", r.Total.Deaths, r.Incomplete)
	}
}

func TestANodeIsNamedWhereOnlyDeadPodsAreKnown(t *testing.T) {
	var records []api.PodEpitaph
	for i := range 60 {
		e := died("Job/train", api.NodeKernelPanic, 0)
		e.Record.PodUID, e.Record.NodeName = types.UID(fmt.Sprint(i)), "node0"
		if i < 30 {
			e.Record.ReasonCode, e.Record.Fault, e.Record.NodeName = api.Crashed, api.FaultWorkload, fmt.Sprint("node", i)
		}
		records = append(records, e)
	}
	if got := week(records).Nodes; len(got) != 1 || got[0].Name != "node0" {
		t.Errorf("got %v", got)
	}
}

func TestTrimmingIsTold(t *testing.T) {
	record := func(ago time.Duration, key, value string) []api.PodEpitaph {
		meta := metav1.ObjectMeta{Namespace: "batch", CreationTimestamp: metav1.NewTime(now.Add(-ago)), Annotations: map[string]string{key: value}}
		return []api.PodEpitaph{{ObjectMeta: meta}}
	}
	for _, c := range []struct {
		records []api.PodEpitaph
		period  time.Duration
		want    string
	}{
		{nil, 7 * day, ""},
		{nil, 30 * day, "before 2026-03-01 12:00 UTC are missing: --record-max-age"},
		{record(0, api.KeptForAnnotation, "720h"), 30 * day, ""},
		{record(0, api.KeptForAnnotation, "24h"), 7 * day, "before 2026-03-07 12:00 UTC"},
		{record(2*day, api.EarlierTrimmedAnnotation, "true"), 7 * day, "batch, some deaths up to 2026-03-06 12:00 UTC are missing: --record-max-count"},
		{record(0, api.EarlierTrimmedAnnotation, "2026-03-05T01:00:00Z"), 7 * day, "up to 2026-03-05 01:00 UTC"},
		{record(2*day, api.EarlierTrimmedAnnotation, "true"), day, ""},
	} {
		got := strings.Join(missing(c.records, now.Add(-c.period), now), " ")
		if !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestThePageKeepsTextAsText(t *testing.T) {
	const evil = "<script>\x1b"
	e := died(evil+"/"+evil, evil, 0)
	e.Record.Reason, e.Record.Fault = evil, `"><script>`
	for _, records := range [][]api.PodEpitaph{{e}, nil} {
		var page strings.Builder
		err := week(records).WriteHTML(&page)
		if err != nil || strings.Contains(page.String(), "<script") || strings.Contains(page.String(), "\x1b") || strings.Contains(page.String(), "ZgotmplZ") {
			t.Errorf("got %v and %s", err, &page)
		}
	}
}

func TestAShortPeriodHasStepsGroupsAndAComparison(t *testing.T) {
	ofTeam := func(team string, code api.ReasonCode, ago time.Duration) api.PodEpitaph {
		e := died("Job/of-"+team, code, ago)
		e.Record.Labels = map[string]string{"team": team}
		return e
	}
	in := Input{Since: now.Add(-time.Hour), Until: now, Label: "team", Counts: func(api.Fault) bool { return true }, Records: []api.PodEpitaph{
		ofTeam("a", api.Crashed, time.Minute), ofTeam("a", api.NodeLost, 31*time.Minute), died("Job/plain", api.Crashed, time.Hour),
		ofTeam("a", api.Crashed, 61*time.Minute), ofTeam("b", api.Crashed, 2*time.Hour), ofTeam("b", api.Crashed, 121*time.Minute),
	}}
	r := Make(in)
	r.Cluster = "prod"
	var groups []string
	for _, g := range r.Groups {
		groups = append(groups, fmt.Sprint(g.Value, " ", g.Total.Deaths, "/", g.Platform.Deaths, " ", r.Change(g.Total.Deaths, g.DeathsBefore)))
	}
	got := fmt.Sprintln(len(r.Trend), r.Step(), r.Name(r.Trend[5]), r.Trend[5].PlatformDeaths, groups, r.Workloads[0].DeathsBefore, r.Comparison())
	if want := "13 5 min 11:25 1 [a 2/1 +1 (none) 1/0 +1 b 0/0 -1] 1 The 60 min before have 2 on record, so the change is +1, and +1 for the platform's.\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	var page strings.Builder
	if err := r.WriteHTML(&page); err != nil || !strings.Contains(page.String(), "of prod</h1>") || !strings.Contains(page.String(), "By team") {
		t.Errorf("got %v and %s", err, &page)
	}
	if r := week(in.Records); r.Before != nil || r.Change(1, 0) != "" || len(r.Trend) != len(r.Days) {
		t.Errorf("a week is compared with one whose records have expired: %+v", r)
	}
}
