package podstate

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/internal/text"
)

// A trimmed pod has these as annotations, since its labels are only those that records keep.
const (
	indexKey    = batchv1.JobCompletionIndexAnnotation
	revisionKey = appsv1.ControllerRevisionHashLabelKey
	stepKey     = "epitaph.dev/step"
)

// Index is a pod's number among its owner's, or empty.
func Index(pod *corev1.Pod) string {
	index := cmp.Or(pod.Annotations[indexKey], pod.Labels["training.kubeflow.org/replica-index"], pod.Labels[appsv1.PodIndexLabel])
	if index == "" {
		return ""
	}
	number, err := strconv.ParseUint(index, 10, 32)
	if err != nil {
		return ""
	}
	return strconv.FormatUint(number, 10)
}

// Revision is the end of the name of the ControllerRevision that a pod was made from, or empty.
func Revision(pod *corev1.Pod) string {
	return text.Clean(cmp.Or(pod.Labels[revisionKey], pod.Annotations[revisionKey]), 63)
}

// argoTry is what Argo appends to the name of a step for each try. An item of a loop has a colon after its number.
var argoTry = regexp.MustCompile(`\(\d+\)`)

// Step is the same for each try of one step of an Argo workflow, and empty for any other pod. It is a hash, since the name
// of a step can hold its parameters.
func Step(pod *corev1.Pod) string {
	name := pod.Annotations["workflows.argoproj.io/node-name"]
	if name == "" {
		return text.Clean(pod.Annotations[stepKey], 16)
	}
	sum := sha256.Sum256([]byte(argoTry.ReplaceAllString(name, "")))
	return hex.EncodeToString(sum[:8])
}
