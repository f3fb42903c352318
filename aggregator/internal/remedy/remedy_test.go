package remedy

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestWhoIsACulprit(t *testing.T) {
	type threat = *epitaphv1.Threat
	for name, c := range map[string]struct {
		change func(threat)
		want   string
	}{
		"the export job":               {func(threat) {}, "evict"},
		"there is time":                {func(t threat) { t.TimeLeft = durationpb.New(90 * time.Second) }, ""},
		"within its request":           {func(t threat) { t.PodHolding.Request = 50_000 }, ""},
		"a little beyond its request":  {func(t threat) { t.PodHolding.Request = 30_000 }, ""},
		"one of several that grow":     {func(t threat) { t.Growth.Amount = 80_000 }, ""},
		"it has stopped, another goes": {func(t threat) { t.PodGrowth.PerSecond = 0 }, ""},
		"one large step past the mark": {func(t threat) {
			t.Room = -500
			t.Growth.PerSecond = 0
			t.PodGrowth.PerSecond = 0
		}, "evict"},
		"a logger on a full disk": {func(t threat) {
			t.PodHolding.Held = 50
			t.PodGrowth.Amount = 40
			t.Growth.Amount = 40
		}, ""},
		"the others would fill it too": {func(t threat) { t.PodGrowth.PerSecond, t.Growth.PerSecond = 300, 500 }, "warn"},
		"too far below the threshold":  {func(t threat) { t.Room = -45_000 }, "warn"},
		"no pod":                       {func(t threat) { t.PodHolding, t.PodGrowth = nil, nil }, ""},
	} {
		given := &epitaphv1.Threat{
			Capacity: 100_000, Room: 4000, TimeLeft: durationpb.New(40 * time.Second), Growth: &epitaphv1.Growth{
				Amount: 40_000, PerSecond: 100,
			},
			PodGrowth: &epitaphv1.Growth{Amount: 39_000, PerSecond: 95}, PodHolding: &epitaphv1.Holding{Held: 43_000},
		}
		c.change(given)
		got := ""
		if cand, ok := culprit(given); ok {
			got = map[bool]string{true: "evict", false: "warn"}[cand.futile == ""]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	if _, ok := overLimit(&epitaphv1.StorageUse{UsedBytes: 10, LimitBytes: 10}); ok {
		t.Error("a volume that is only full was charged")
	}
}

var now = time.Unix(10_000, 0)

func replica(uid types.UID, changes ...func(*corev1.Pod)) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: uid, Annotations: map[string]string{}, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "ReplicaSet", Controller: new(true)},
		}},
		Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
		},
	}
	for _, change := range changes {
		change(pod)
	}
	return pod
}

func ofJob(p *corev1.Pod) {
	p.OwnerReferences[0].APIVersion, p.OwnerReferences[0].Kind = "batch/v1", "Job"
}

func annotated(key, value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Annotations[key] = value }
}

func waiting(backOff string, code int32, reason string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		name := string(rune('a' + len(p.Spec.Containers)))
		p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: name})
		p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: name, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
				Reason: "CrashLoopBackOff", Message: "back-off " + backOff + " restarting failed container",
			}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: reason}},
		})
	}
}

func TestWhichLoopsAreEnded(t *testing.T) {
	type changes = []func(*corev1.Pod)
	clean := waiting("20s", 0, "Completed")
	three := annotated(api.CleanExitCodesAnnotation, "3, 137")
	for name, c := range map[string]struct {
		changes
		want bool
	}{
		"a clean loop":               {changes{clean}, true},
		"no longer than it asked":    {changes{waiting("10s", 0, "Completed")}, false},
		"a crash":                    {changes{waiting("20s", 3, "Error")}, false},
		"a code that it calls clean": {changes{three, waiting("20s", 3, "Error")}, true},
		"0, which it does not":       {changes{three, clean}, false},
		"an OOM kill with its code":  {changes{three, waiting("20s", 137, "OOMKilled")}, false},
		"beside a crash":             {changes{clean, waiting("10s", 1, "Error")}, false},
		"perhaps stopped by a probe": {changes{clean, func(p *corev1.Pod) { p.Spec.Containers[0].LivenessProbe = &corev1.Probe{} }}, false},
		"a Job's":                    {changes{clean, ofJob}, false},
		"with no controller":         {changes{clean, func(p *corev1.Pod) { p.OwnerReferences = nil }}, false},
	} {
		if _, got := looping(replica("p", append(changes{annotated(api.MaxBackOffAnnotation, "10s")}, c.changes...)...), evidence.Evidence{}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAMalformedWishIsNamed(t *testing.T) {
	for key, values := range map[string][]string{api.MaxBackOffAnnotation: {"", "10", "9s", "-1m", "soon\x1b"}, api.CleanExitCodesAnnotation: {"", "0,", "256", "-1", "ok"}} {
		for _, value := range values {
			_, err := backOffLimitOf(replica("p", annotated(api.MaxBackOffAnnotation, "1m"), annotated(key, value)))
			if err == nil || !strings.HasPrefix(err.Error(), key) || strings.Contains(err.Error(), "\x1b") {
				t.Errorf("%s: %q: got %v", key, value, err)
			}
		}
	}
}

func TestOnePodOfAnOwnerAtATime(t *testing.T) {
	fresh := func(p *corev1.Pod) {
		p.CreationTimestamp = metav1.NewTime(now)
		p.Status.Conditions = nil
	}
	leaving := func(p *corev1.Pod) {
		p.DeletionTimestamp = new(metav1.NewTime(now))
		p.Status.Conditions = append(p.Status.Conditions, cause.Remedy{}.Condition())
	}
	last := eviction{now, "a", map[types.UID]bool{"a": true, "b": true}}
	for name, c := range map[string]struct {
		pod, other *corev1.Pod
		last       eviction
		want       bool
	}{
		"at peace":                       {replica("b"), replica("a"), eviction{}, false},
		"the cache is behind":            {replica("b"), replica("a"), last, true},
		"an earlier leader's is leaving": {replica("b"), replica("a", leaving), eviction{}, true},
		"no replacement yet":             {replica("b"), replica("b"), last, true},
		"none after five minutes":        {replica("b"), replica("b"), eviction{now.Add(-recoverWithin), "a", last.siblings}, false},
		"the replacement is starting":    {replica("b"), replica("c", fresh), last, true},
		"the replacement is up":          {replica("b"), replica("c"), last, false},
		"a Job waits for no replacement": {replica("b", ofJob), replica("c", ofJob, fresh), last, false},
	} {
		if got := recovering(c.pod, []*corev1.Pod{c.pod, c.other}, c.last, now); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
