package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Limit names one of a pod's limits: a container's, or an emptyDir's sizeLimit.
type Limit struct {
	// memory or ephemeral-storage.
	Resource  corev1.ResourceName `json:"resource"`
	Container string              `json:"container,omitempty"`
	Volume    string              `json:"volume,omitempty"`
}

// Exceeded is a limit that a pod died of.
type Exceeded struct {
	Limit `json:",inline"`

	// Whether the container is an init container.
	Init         bool  `json:"init,omitempty"`
	LimitBytes   int64 `json:"limitBytes"`
	RequestBytes int64 `json:"requestBytes,omitempty"`
	// The size to try next. Absent where a larger one would not help.
	TryBytes int64 `json:"tryBytes,omitempty"`
}

// String is for a sentence.
func (l Limit) String() string {
	if l.Volume != "" {
		return `the sizeLimit of emptyDir "` + l.Volume + `"`
	}
	return "the " + string(l.Resource) + ` limit of container "` + l.Container + `"`
}

// Size is a number of bytes as a manifest has it.
func Size(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.BinarySI) }
