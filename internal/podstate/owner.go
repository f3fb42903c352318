package podstate

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

// OwnerOf bounds the length of a reference's fields, which the API server does not. It returns nil for nil.
func OwnerOf(owner *metav1.OwnerReference) *api.Owner {
	if owner == nil {
		return nil
	}
	return &api.Owner{
		APIVersion: text.Clean(owner.APIVersion, 128),
		Kind:       text.Clean(owner.Kind, 64),
		Name:       text.Clean(owner.Name, 253),
		UID:        types.UID(text.Clean(string(owner.UID), 64)),
	}
}

// IsJob tells Kubernetes' own Job from other kinds of that name, such as Volcano's. The owner may be nil.
func IsJob(owner *api.Owner) bool {
	return owner != nil && owner.Kind == "Job" && owner.APIVersion == "batch/v1"
}

// Controller returns a pod's own controller, or nil.
func Controller(pod *corev1.Pod) *api.Owner { return OwnerOf(metav1.GetControllerOfNoCopy(pod)) }

// BelongsToNode holds for a DaemonSet's pod and a static one, which come and go with their node.
func BelongsToNode(pod *corev1.Pod) bool {
	entry := api.LostPod{Owner: Controller(pod)}
	return !entry.Movable()
}
