package podstate

import (
	"cmp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/internal/text"
)

// A trimmed pod has these as annotations, since its labels are only those that records keep.
const indexKey, revisionKey = batchv1.JobCompletionIndexAnnotation, appsv1.ControllerRevisionHashLabelKey

// Index is a pod's number among its owner's, or empty.
func Index(pod *corev1.Pod) string {
	index := cmp.Or(pod.Annotations[indexKey], pod.Labels["training.kubeflow.org/replica-index"], pod.Labels[appsv1.PodIndexLabel])
	if _, err := strconv.ParseUint(index, 10, 32); err != nil {
		return ""
	}
	return index
}

// Revision is the end of the name of the ControllerRevision that a pod was made from, or empty.
func Revision(pod *corev1.Pod) string {
	return text.Clean(cmp.Or(pod.Labels[revisionKey], pod.Annotations[revisionKey]), 63)
}
