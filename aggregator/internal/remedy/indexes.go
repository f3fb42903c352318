package remedy

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// LoopingPods wait in a back-off, and have asked for a bound on it.
var LoopingPods = kube.PodIndex{Name: "looping", Match: func(pod *corev1.Pod) bool {
	backsOff := func(r evidence.Run) bool { return r.BackOff() > 0 }
	return !wire.Ending(pod) && pod.Annotations[api.MaxBackOffAnnotation] != "" && evidence.Join(pod, evidence.Evidence{}).Any(backsOff)
}}

// UnevictedPods have the verdict Remedied, and are not being deleted.
var UnevictedPods = kube.PodIndex{Name: "unevicted", Match: func(pod *corev1.Pod) bool {
	return !wire.Ending(pod) && podstate.Evicting(pod)
}}

// NeedsPod says until when the guards need a pod whole: a replica while it starts, and a pod whose annotations are wrong,
// so that it is told only once.
func (o Options) NeedsPod(pod *corev1.Pod) time.Time {
	if o.BackOff && asksForLimit(pod) {
		if _, err := backOffLimitOf(pod); err != nil {
			return kube.Forever
		}
	}
	if (o.Culprits || o.BackOff) && isReplica(pod) && starting(pod, time.Now()) {
		return pod.CreationTimestamp.Add(recoverWithin)
	}
	return time.Time{}
}
