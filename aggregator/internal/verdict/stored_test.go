package verdict

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// stillRunning is the pod's version from before the kubelet reported its end.
func stillRunning(final *corev1.Pod) *corev1.Pod {
	pod := final.DeepCopy()
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Reason = ""
	pod.Status.Message = ""
	statuses := pod.Status.ContainerStatuses
	if len(statuses) == 0 {
		statuses = pod.Status.InitContainerStatuses
	}
	statuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	statuses[0].LastTerminationState = corev1.ContainerState{}
	return pod
}

// Evidence and the pod's last status come in any order, some of it twice, and a verdict is stored after each step.
func TestTheOrderOfEvidenceDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	all := deaths()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		d := all[name]
		final := d.judge(t)
		want := final.Annotations(d.pod, false)
		for range 50 {
			pod := stillRunning(d.pod)
			e := d.start()
			var stored Verdict
			steps := append(d.allPieces(t), func(*evidence.Evidence) { pod = d.pod })
			steps = append(steps, steps[random.IntN(len(steps))], steps[random.IntN(len(steps))])
			random.Shuffle(len(steps), func(i, j int) { steps[i], steps[j] = steps[j], steps[i] })
			for _, step := range steps {
				step(&e)
				if v, ok := judge(pod, e); ok && v.Stage != podstate.Failing && v.Supersedes(stored.StoredVerdict) {
					stored = v
				}
			}
			if got := stored.Annotations(pod, false); !maps.Equal(got, want) {
				t.Fatalf("%s: got %v, want %v", name, got, want)
			}
		}
	}
}

func TestLessEvidenceChangesNothing(t *testing.T) {
	for name, d := range deaths() {
		stored := d.judge(t).StoredVerdict
		pieces := d.allPieces(t)
		// Either the agent's evidence is let go, or all else expires.
		for _, left := range [][]piece{pieces[:1], pieces[1:], nil} {
			e := d.start()
			for _, add := range left {
				add(&e)
			}
			if v, ok := judge(d.pod, e); ok && v.Supersedes(stored) {
				t.Errorf("%s: %q replaces %v", name, v.Reason, stored)
			}
		}
	}
}

func TestAPanicOutranksTheRest(t *testing.T) {
	pod := failedPod(1)
	byAgent, _ := judge(pod, evidenceOf(t, "exit_code: 1"))
	byPanic := NodeDeath(pod, evidence.Evidence{Death: &api.NodeRecord{Message: strings.Repeat("é", 2000)}}, false)
	stored := byPanic.StoredVerdict
	if !byPanic.Supersedes(byAgent.StoredVerdict) || byAgent.Supersedes(stored) || byPanic.Supersedes(stored) || len(byPanic.Reason) > 1024 {
		t.Errorf("got %+v and %+v", byPanic, byAgent)
	}
	pod.Annotations = byPanic.Annotations(pod, false)
	if v, _ := judge(pod, evidence.Evidence{}); !v.Supersedes(v.Predecessor(pod)) {
		t.Error("a copied pod keeps its original's verdict")
	}
	pod = failedPod(255, running, always, reason("Unknown"))
	if v, _ := judge(pod, evidence.Evidence{}); v.Supersedes(NodeDeath(pod, evidence.Evidence{Death: &api.NodeRecord{}}, true).StoredVerdict) {
		t.Error("a container lost in the reboot replaces the panic")
	}
}

func TestTitusCodes(t *testing.T) {
	all := deaths()
	for name, want := range map[string]string{"a preemption": "preempted", "a drain": "evicted", "a liveness kill": "killed", "a shutdown": "lost", "a crash before a drain": ""} {
		v := all[name].judge(t)
		if got := v.Annotations(all[name].pod, true); got[api.TitusPodCodeAnnotation] != want || got[api.TitusPodReasonAnnotation] != v.Reason {
			t.Errorf("%s: got %v, want %q", name, got, want)
		}
	}
}

func TestNeedFor(t *testing.T) {
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		id   string
		want evidence.Need
	}{
		"the status lags":            {stillRunning(failedPod(1)), "id", evidence.Needed},
		"the phase lags":             {failedPod(0, running), "id", evidence.Needed},
		"it will fail the pod later": {failedPod(1, running, other(corev1.ContainerState{})), "id", evidence.Needed},
		"it succeeded early":         {failedPod(0, running, other(corev1.ContainerState{})), "id", evidence.Used},
		"it restarts":                {failedPod(1, running, always), "id", evidence.Used},
		"its pod is being deleted":   {failedPod(1, running, always, deleting), "id", evidence.Needed},
		"a sandbox":                  {failedPod(1, running), "sandbox", evidence.Unlisted},
		"a finished pod's sandbox":   {failedPod(1), "sandbox", evidence.Used},
	} {
		if got := evidence.Join(c.pod, evidence.Evidence{}).NeedFor(c.id); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAVerdictFromTheAPIAloneCanBeImproved(t *testing.T) {
	pod := failedPod(1)
	better, _ := judge(pod, evidenceOf(t, "exit_code: 1"))
	poor, _ := judge(pod, evidence.Evidence{})
	cut := poor.Record(pod, evidence.Evidence{})
	cut.Reason = cut.Reason[:20]
	quoting := better.Record(pod, evidence.Evidence{})
	quoting.Reason += " " + "No agent saw the end, so this comes from the API alone."
	const released = `Container "main" exited with code 1. No agent saw the end, so this comes from the API alone.`
	for name, c := range map[string]struct {
		stored api.PodRecord
		want   bool
	}{
		"its record":                          {poor.Record(pod, evidence.Evidence{}), true},
		"its record, with the sentence cut":   {cut, true},
		"the kernel's verdict":                {better.Record(pod, evidence.Evidence{}), false},
		"one that only ends in the sentence":  {quoting, false},
		"such a record without the field":     {api.PodRecord{ReasonCode: api.ApplicationError, Reason: released}, true},
		"a complete record without the field": {api.PodRecord{ReasonCode: api.ApplicationError, Reason: "It exited."}, false},
	} {
		_, stays := better.Recorded(&c.stored)
		recorded, staysForPoor := poor.Recorded(&c.stored)
		if stays == c.want || !staysForPoor || recorded.Reason != c.stored.Reason || better.Supersedes(recorded) != c.want {
			t.Errorf("%s: got %v and %+v for %+v", name, stays, recorded, c.stored)
		}
	}
}
