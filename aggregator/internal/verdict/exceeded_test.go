package verdict

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestTheSizeToTry(t *testing.T) {
	const (
		kill = `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER victim {name: "java"}}} facts {memory {limit_bytes: 67108864 `
		mi   = 1 << 20
	)
	memory := func(try int64) *api.Exceeded {
		return &api.Exceeded{Limit: api.Limit{Resource: "memory", Container: "main"}, LimitBytes: 64 * mi, TryBytes: try * mi}
	}
	storage := func(container, volume string, limit, try int64) *api.Exceeded {
		return &api.Exceeded{Limit: api.Limit{Resource: "ephemeral-storage", Container: container, Volume: volume}, LimitBytes: limit * mi, TryBytes: try * mi}
	}
	evicted := func(message string) *corev1.Pod {
		return failedPod(137, evictedWith(message), func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Limits["ephemeral-storage"] = resource.MustParse("32Mi")
			larger := corev1.ResourceRequirements{Limits: corev1.ResourceList{"ephemeral-storage": resource.MustParse("64Mi")}}
			p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "large", Resources: larger})
		})
	}
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		exit string
		want *api.Exceeded
	}{
		"too small":              {failedPod(137), kill + `shape: "TooSmall" usual_bytes: 62914560}}`, memory(96)},
		"a spike":                {failedPod(137), kill + `shape: "Spike"}}`, memory(128)},
		"a leak":                 {failedPod(137), kill + `shape: "Leak"}}`, memory(0)},
		"a probe's process":      {failedPod(137), kill + `shape: "TooSmall" by_exec: true}}`, memory(0)},
		"no samples":             {failedPod(137), `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}}`, memory(0)},
		"a heap above the limit": {failedPod(137), kill + `} heap {runtime: "JVM" max_bytes: 150994944}}`, memory(192)},
		"a heap that is full":    {failedPod(1), `exit_code: 1 facts {heap {runtime: "JVM" max_bytes: 33554432}}`, nil},
		"the node's shortage":    {failedPod(137), `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_NODE}}`, nil},
		"the pod's limit":        {failedPod(137, podLimitSet), `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_POD}}`, nil},
		"an emptyDir":            {evicted(`Usage of EmptyDir volume "work" exceeds the limit "16Mi". `), "", storage("", "work", 16, 32)},
		"no volume's name":       {evicted(`Usage of EmptyDir volume "a'b" exceeds the limit "16Mi". `), "", nil},
		"a container's storage":  {evicted(`Container main exceeded its local ephemeral storage limit "32Mi". `), "", storage("main", "", 32, 64)},
		"a pod's storage":        {evicted(`Pod ephemeral local storage usage exceeds the total limit of containers 96Mi. `), "", storage("large", "", 64, 160)},
		"the node's disk":        {evicted("The node was low on resource: ephemeral-storage. "), "", nil},
	} {
		e := evidenceOf(t, c.exit)
		e.Overruns = nil
		v, _ := judge(c.pod, e)
		if diff := cmp.Diff(c.want, v.Record(c.pod, e).Exceeded); diff != "" {
			t.Errorf("%s: %s\n%s", name, v.Reason, diff)
		}
	}
}

func TestAJobDoesNotFailAtOnceWhereItsRetryWillBeLarger(t *testing.T) {
	const kill = `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}} facts {memory {limit_bytes: 67108864 `
	asks := func(value string) change {
		return func(p *corev1.Pod) { p.Labels = map[string]string{api.AdaptRetriesLabel: value} }
	}
	full := evictedWith(`Usage of EmptyDir volume "work" exceeds the limit "16Mi". `)
	for name, c := range map[string]struct {
		pod      *corev1.Pod
		exit     string
		hopeless bool
	}{
		"a spike":              {failedPod(137, ownedBy("Job"), asks("true")), kill + `shape: "Spike"}}`, false},
		"a full emptyDir":      {failedPod(137, ownedBy("Job"), asks("True"), full), "", false},
		"samples on their way": {failedPod(137, ownedBy("Job"), asks("true"), reason("OOMKilled")), "", false},
		"a leak":               {failedPod(137, ownedBy("Job"), asks("true")), kill + `shape: "Leak"}}`, true},
		"a pod that says no":   {failedPod(137, ownedBy("Job"), asks("false")), kill + `shape: "Spike"}}`, true},
		"a pod that is quiet":  {failedPod(137, ownedBy("Job"), full), "", true},
	} {
		e := evidenceOf(t, c.exit)
		e.Overruns = nil
		v, _ := judge(c.pod, e)
		got := v.JobConditions(podstate.Trim(c.pod, nil))
		if c.hopeless != (len(got) == 1 && got[0].Status == corev1.ConditionFalse) || !c.hopeless && len(got) > 0 {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOurOwnEvictionCountsAlsoWhereTheRetryWillBeLarger(t *testing.T) {
	pod := failedPod(137, ownedBy("Job"))
	pod.Labels = map[string]string{api.AdaptRetriesLabel: "true"}
	use := &epitaphv1.StorageUse{LimitBytes: 16 << 20, UsedBytes: 20 << 20}
	pod.Spec.Containers[0].Resources.Limits["ephemeral-storage"] = resource.MustParse("16Mi")
	v := Remedy(pod, cause.Remedy{Overrun: use})
	if got := v.JobConditions(pod); v.exceeded == nil || v.exceeded.TryBytes == 0 || len(got) != 1 || got[0].Status != corev1.ConditionFalse {
		t.Errorf("got %+v and %v", v.exceeded, got)
	}
}
