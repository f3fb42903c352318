// Package sizes reads and raises the limits in a pod's spec. The webhook does with it what the plugin suggests.
package sizes

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// MiB is the step in which sizes are raised.
	MiB = 1 << 20
	// Most is 1 PiB. A larger limit counts as none, so that no sum overflows.
	Most = 1 << 50
)

// Of returns a limit in bytes, or zero where the pod has no such limit.
func Of(spec *corev1.PodSpec, limit api.Limit) int64 {
	if dir := emptyDir(spec, limit.Volume); dir != nil && dir.SizeLimit != nil {
		return Bytes(*dir.SizeLimit)
	}
	if c := container(spec, limit.Container); c != nil {
		return Bytes(c.Resources.Limits[limit.Resource])
	}
	return 0
}

// Bytes is zero for a quantity that is negative or above Most.
func Bytes(quantity resource.Quantity) int64 {
	if quantity.Sign() < 0 || quantity.CmpInt64(Most) > 0 {
		return 0
	}
	return quantity.Value()
}

// Raise sets a limit that the pod has to a larger size, and its request in proportion.
func Raise(spec *corev1.PodSpec, limit api.Limit, to int64) {
	if dir := emptyDir(spec, limit.Volume); dir != nil {
		dir.SizeLimit = api.Size(to)
		return
	}
	own := container(spec, limit.Container).Resources
	if request := Bytes(own.Requests[limit.Resource]); request > 0 {
		own.Requests[limit.Resource] = *api.Size(Request(request, Of(spec, limit), to))
	}
	own.Limits[limit.Resource] = *api.Size(to)
}

// Request is what a request becomes when its limit is raised. It equals the new limit only if it equalled the old one, so
// the pod keeps its QoS class.
func Request(request, from, to int64) int64 {
	if request >= from {
		return to
	}
	inProportion := float64(request) * float64(to) / float64(from)
	return min(int64(math.Ceil(inProportion/MiB))*MiB, to-1)
}

func container(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			if name != "" && containers[i].Name == name {
				return &containers[i]
			}
		}
	}
	return nil
}

func emptyDir(spec *corev1.PodSpec, name string) *corev1.EmptyDirVolumeSource {
	for _, volume := range spec.Volumes {
		if name != "" && volume.Name == name {
			return volume.EmptyDir
		}
	}
	return nil
}
