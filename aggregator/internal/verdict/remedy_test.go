package verdict

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestRemediedNeedsTheMarkAndTheEviction(t *testing.T) {
	marked := func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions, Remedy(p, "It grew.").Evicting())
	}
	copied := func(p *corev1.Pod) { p.Annotations = Remedy(p, "It grew.").Annotations(p, false) }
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
		if v, _ := judge(failedPod(143, c.changes...), Evidence{}); (v.Code == api.Remedied) != c.want || c.want && (v.Reason != "It grew." || v.Tentative) {
			t.Errorf("%s: got %+v", name, v)
		}
	}
}
