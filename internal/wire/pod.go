package wire

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// PodUID is the UID by which a node knows a pod. For a static pod that is not its mirror's UID. It is safe in a path.
func PodUID(pod *corev1.Pod) string {
	if isMirror(pod) {
		return pod.Annotations[corev1.MirrorPodAnnotationKey]
	}
	return string(pod.UID)
}

// isMirror holds for a pod that stands for a static one. Anyone can make a pod with that annotation and name a neighbor's
// UID in it. But a kubelet never runs such a pod, and gives a status only to the mirrors of its own static pods.
func isMirror(pod *corev1.Pod) bool {
	const maxUIDBytes = 64
	uid := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return uid != "" && pod.Status.StartTime != nil && len(uid) <= maxUIDBytes && len(content.IsPathSegmentName(uid)) == 0
}

// Critical reports whether the kubelet would never evict a pod: a static one, or one of a system priority.
func Critical(pod *corev1.Pod) bool {
	const systemPriority = 2_000_000_000
	return pod.Spec.Priority != nil && *pod.Spec.Priority >= systemPriority || isMirror(pod)
}

// Finished reports whether a pod is in a phase that it never leaves.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

// Ending reports whether a pod has finished, or is being deleted.
func Ending(pod *corev1.Pod) bool { return Finished(pod) || pod.DeletionTimestamp != nil }
