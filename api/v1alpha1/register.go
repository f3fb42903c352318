// Package v1alpha1 holds what Epitaph writes to a cluster: its resources, annotation keys and reason codes.
//
// +groupName=epitaph.dev
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of the resources.
var GroupVersion = schema.GroupVersion{Group: "epitaph.dev", Version: "v1alpha1"}

// AddToScheme registers the resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &NodeEpitaph{}, &NodeEpitaphList{}, &PodEpitaph{}, &PodEpitaphList{}, &PodLastWords{}, &PodLastWordsList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
