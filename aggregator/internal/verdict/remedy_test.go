package verdict

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestRemediedNeedsTheMarkAndTheEviction(t *testing.T) {
	grew := cause.Remedy{Overrun: &epitaphv1.StorageUse{Volume: "work", UsedBytes: 2 << 20, LimitBytes: 1 << 20}}
	marked := func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions, grew.Condition())
	}
	copied := func(p *corev1.Pod) { p.Annotations = Remedy(p, grew).Annotations(p, false) }
	evicted := disruption("EvictionByEvictionAPI")
	for name, c := range map[string]struct {
		changes []change
		want    bool
	}{
		"evicted": {[]change{evicted, marked, deleting}, true},
		"and then by the kubelet too": {[]change{
			disruption(corev1.PodReasonTerminationByKubelet), marked, evictedWith("The node was low on resource: memory."), deleting,
		}, true},
		"deleted by someone meanwhile": {[]change{marked, deleting}, false},
		"failed by itself meanwhile":   {[]change{marked}, false},
		"a copy of such a pod":         {[]change{copied, evicted, deleting}, false},
	} {
		if v, _ := judge(failedPod(143, c.changes...), evidence.Evidence{}); (v.Code == api.Remedied) != c.want || c.want && (v.Reason != wording.Evicted(grew) || v.Tentative) {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}
