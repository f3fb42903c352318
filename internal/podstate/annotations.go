package podstate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// BasisEnded is a part of the basis of a verdict on a pod that had finished.
const BasisEnded = "ended"

// Judged reports whether a pod carries the verdict on its end.
func Judged(pod *corev1.Pod) bool {
	basis, own := strings.CutPrefix(pod.Annotations[api.PodBasisAnnotation], string(pod.UID)+"/")
	return own && slices.Contains(strings.Split(basis, ","), BasisEnded)
}

// ForeignReason is a reason under Titus's key that Epitaph did not write.
func ForeignReason(pod *corev1.Pod) string {
	if reason := pod.Annotations[api.TitusPodReasonAnnotation]; reason != pod.Annotations[api.PodReasonAnnotation] {
		return reason
	}
	return ""
}

// VerdictKeys are the annotations to remove when the verdict on a pod's end is taken back.
func VerdictKeys(pod *corev1.Pod) []string {
	keys := []string{
		api.PodBasisAnnotation, api.PodReasonAnnotation, api.PodCodeAnnotation, api.PodCallerAnnotation, api.PodRetryableAnnotation,
	}
	if ForeignReason(pod) == "" {
		keys = append(keys, api.TitusPodReasonAnnotation, api.TitusPodCodeAnnotation, api.TitusPodCallerAnnotation)
	}
	return keys
}

// RemedyKeys are those to remove from a pod whose eviction did not happen.
func RemedyKeys(pod *corev1.Pod) []string { return append(VerdictKeys(pod), api.RemedyBasisAnnotation) }
