package verdict

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// evictedUnder judges the pod "me" of a Pressure, beside a pod "other" in the given namespace.
func evictedUnder(t *testing.T, pressure, namespace string, e evidence.Evidence) Verdict {
	t.Helper()
	p := &epitaphv1.Pressure{}
	if err := prototext.Unmarshal([]byte(pressure), p); err != nil {
		t.Fatal(err)
	}
	share := evidence.SharesOf(p)["me"]
	share.TopNeighbor.Namespace = namespace
	share.TopNeighbor.Name = "export-7x"
	e.Shares = map[string]evidence.Share{p.GetResource(): share}
	e.Exits = evidenceOf(t, stopped).Exits
	pod := failedPod(1, evictedWith("The node was low on resource: "+p.GetResource()+". "))
	pod.Namespace = "batch"
	v, _ := judge(pod, e)
	return v
}

const (
	incident = `resource: "ephemeral-storage" used: 60000000000 grew: 46200000000 `
	tiny     = `{held: 94208}`
	export   = `{held: 49392123904 grew: 46170898432 over {seconds: 1080} place {kind: "emptyDir" name: "work"} file: "secret.csv"}`
)

func pods(me, other string) string {
	return `pods {key: "me" value ` + me + `} pods {key: "other" value ` + other + `}`
}

func TestWhatAVictimIsTold(t *testing.T) {
	const named = `Evicted for node disk pressure. This pod used 92 KiB; batch/export-7x grew emptyDir "work" by 43 GiB in 18 min.`
	for _, c := range []struct {
		namespace string
		e         evidence.Evidence
		reason    string
		culprit   api.Culprit
	}{
		{"batch", evidence.Evidence{}, named, api.Culprit{PodUID: "other", PodNamespace: "batch", PodName: "export-7x"}},
		{"web", evidence.Evidence{}, "Evicted for node disk pressure. This pod used 92 KiB; a pod in another namespace grew by 43 GiB in 18 min.", api.Culprit{PodUID: "other"}},
		{"web", evidence.Evidence{NameNeighbors: true}, strings.Replace(named, "batch", "web", 1), api.Culprit{
			PodUID: "other", PodNamespace: "web", PodName: "export-7x",
		}},
	} {
		v := evictedUnder(t, incident+pods(tiny, export), c.namespace, c.e)
		if v.Reason != c.reason || v.Retryable != api.RetryableTrue || *v.Culprit != c.culprit {
			t.Errorf("got %+v and %+v, want %q", v, v.Culprit, c.reason)
		}
	}
	if v := evictedUnder(t, incident+pods(tiny, export), "batch", evidence.Evidence{ImagesRemoved: true}); !strings.Contains(v.Reason, "Image garbage collection ran") {
		t.Errorf("got %+v", v)
	}
}

func TestWhoIsToBlame(t *testing.T) {
	const grew, still = `resource: "pids" used: 1000 grew: 600 `, `resource: "inodes" used: 1000 grew: 10 `
	const yes, no, unknown = api.RetryableTrue, api.RetryableFalse, api.RetryableUnknown
	for name, c := range map[string]struct {
		pressure  string
		fault     api.Fault
		retryable api.Retryable
		sentence  string
	}{
		"the culprit": {incident + pods(export, tiny), api.FaultWorkload, no, `This pod grew emptyDir "work" by 43 GiB in 18 min. Most of it was in the file "secret.csv".`},
		"with a deleted file": {incident + pods(`{held: 46170898432 grew: 46170898432 deleted_open: 46170898432 holder {name: "java"}}`, tiny), api.FaultWorkload, no,
			`Deleted files that process "java" kept open took 43 GiB.`},
		"a large, quiet pod":       {grew + pods(`{held: 350}`, `{held: 600 grew: 600}`), api.FaultNeighbor, yes, "grew by 600 process IDs"},
		"two that grew alike":      {grew + pods(`{held: 250 grew: 250}`, `{held: 350 grew: 350}`), api.FaultWorkload, no, "250 process IDs"},
		"the far lesser of two":    {grew + pods(`{held: 150 grew: 150}`, `{held: 450 grew: 450}`), api.FaultUnknown, unknown, "No one pod"},
		"growth within a request":  {grew + pods(`{held: 600 grew: 600 request: 700}`, `{held: 5}`), api.FaultNode, yes, "no pod took much"},
		"the node's own growth":    {grew + pods(`{held: 1}`, `{held: 30 grew: 30}`), api.FaultNode, yes, "used 1 process ID of the 1000 process IDs in use, and no pod took much"},
		"that, and a large pod":    {grew + pods(`{held: 1}`, `{held: 350}`), api.FaultUnknown, yes, "No one pod"},
		"a part not measured":      {grew + "partial: true " + pods(`{held: 1}`, `{held: 200 grew: 200}`), api.FaultUnknown, unknown, ""},
		"a part that cannot be it": {grew + "partial: true " + pods(`{held: 1}`, `{held: 500 grew: 500}`), api.FaultNeighbor, yes, ""},
		"growth that nobody saw":   {still + pods(`{held: 1 grew: 1}`, `{held: 800}`), api.FaultNeighbor, yes, "export-7x held 800 inodes of the 1000 inodes in use"},
		"the last straw":           {still + pods(`{held: 10 grew: 10}`, `{held: 5}`), api.FaultNode, yes, ""},
	} {
		if v := evictedUnder(t, c.pressure, "batch", evidence.Evidence{}); v.Fault != c.fault || v.Retryable != c.retryable || !strings.Contains(v.Reason, c.sentence) {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}
