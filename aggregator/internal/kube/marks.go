package kube

import (
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// Mark is a state of an unfinished pod that the cache can find it by.
type Mark string

// The marks.
const (
	// Silent pods have the condition epitaph.dev/Retryable for their node's silence alone.
	Silent Mark = "silent"
	// Looping pods wait in a back-off, and have asked for a bound on it.
	Looping Mark = "looping"
	// Condemned pods have the verdict Remedied, and are not being deleted.
	Condemned Mark = "condemned"
)

func marksOf(pod *corev1.Pod) (marks []string) {
	if !wire.Finished(pod) && Retryable(pod).Reason == api.SilentReason {
		marks = append(marks, string(Silent))
	}
	if wire.Ending(pod) {
		return marks
	}
	if pod.Annotations[api.MaxBackOffAnnotation] != "" && verdict.BacksOff(pod) {
		marks = append(marks, string(Looping))
	}
	if verdict.RemedyReason(pod) != "" {
		marks = append(marks, string(Condemned))
	}
	return marks
}

// Retryable returns a pod's condition epitaph.dev/Retryable, which is empty where it has none.
func Retryable(pod *corev1.Pod) corev1.PodCondition {
	return podstate.Condition(pod, api.RetryableCondition)
}

// Marked returns the pods with a mark.
func (c *Cache) Marked(mark Mark) []*corev1.Pod {
	return unpack(indexed[*storedPod](c.pods, byMark, string(mark)))
}
