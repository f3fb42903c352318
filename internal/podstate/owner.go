package podstate

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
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
		UID:        owner.UID[:min(len(owner.UID), 64)],
	}
}
