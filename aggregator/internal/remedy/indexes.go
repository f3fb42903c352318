package remedy

import (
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
