package kube

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"epitaph.dev/epitaph/internal/wire"
)

// Pod is what the agent keeps of a pod.
type Pod struct {
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	UID       string          `json:"uid"` // as the node knows it
	Phase     corev1.PodPhase `json:"phase"`
	Finished  bool            `json:"-"`
	Started   time.Time       `json:"started,omitzero"`
	Priority  int32           `json:"priority"`
	// Critical pods are never evicted.
	Critical      bool  `json:"critical,omitempty"`
	MemoryRequest int64 `json:"memoryRequest,omitempty"`
	DiskRequest   int64 `json:"diskRequest,omitempty"`
	DiskLimit     int64 `json:"diskLimit,omitempty"`

	Containers []Container `json:"containers"`
	EmptyDirs  []EmptyDir  `json:"emptyDirs,omitempty"`
	ConfigMaps []string    `json:"configMaps,omitempty"` // the volumes' names
}

// Container is a container of any kind.
type Container struct {
	Name      string `json:"name"`
	ID        string `json:"id,omitempty"` // without the runtime's prefix
	LastID    string `json:"-"`            // of the run before
	Running   bool   `json:"running,omitempty"`
	DiskLimit int64  `json:"diskLimit,omitempty"`
}

// EmptyDir is an emptyDir volume.
type EmptyDir struct {
	Name       string `json:"name"`
	LimitBytes int64  `json:"limitBytes,omitempty"`
	InMemory   bool   `json:"inMemory,omitempty"`
}

func podOf(full *corev1.Pod) Pod {
	requests := resource.PodRequests(full, resource.PodResourcesOptions{})
	limits := resource.PodLimits(full, resource.PodResourcesOptions{})
	pod := Pod{
		Namespace:     full.Namespace,
		Name:          full.Name,
		UID:           wire.PodUID(full),
		Phase:         full.Status.Phase,
		Finished:      wire.Finished(full),
		MemoryRequest: requests.Memory().Value(),
		DiskRequest:   requests.StorageEphemeral().Value(),
		DiskLimit:     limits.StorageEphemeral().Value(),
		Containers:    containersOf(full),
		Critical:      wire.Critical(full),
	}
	if full.Status.StartTime != nil {
		pod.Started = full.Status.StartTime.Time
	}
	if full.Spec.Priority != nil {
		pod.Priority = *full.Spec.Priority
	}
	for _, volume := range full.Spec.Volumes {
		switch {
		case volume.ConfigMap != nil:
			pod.ConfigMaps = append(pod.ConfigMaps, volume.Name)
		case volume.EmptyDir != nil:
			dir := EmptyDir{Name: volume.Name, InMemory: volume.EmptyDir.Medium != corev1.StorageMediumDefault}
			if limit := volume.EmptyDir.SizeLimit; limit != nil {
				dir.LimitBytes = limit.Value()
			}
			pod.EmptyDirs = append(pod.EmptyDirs, dir)
		}
	}
	return pod
}

func containersOf(full *corev1.Pod) []Container {
	var containers []Container
	for _, spec := range slices.Concat(full.Spec.InitContainers, full.Spec.Containers) {
		containers = append(containers, Container{Name: spec.Name, DiskLimit: spec.Resources.Limits.StorageEphemeral().Value()})
	}
	for _, spec := range full.Spec.EphemeralContainers {
		containers = append(containers, Container{Name: spec.Name})
	}
	statuses := slices.Concat(full.Status.InitContainerStatuses, full.Status.ContainerStatuses, full.Status.EphemeralContainerStatuses)
	for _, status := range statuses {
		i := slices.IndexFunc(containers, func(c Container) bool { return c.Name == status.Name })
		if i < 0 {
			continue
		}
		c := &containers[i]
		c.Running = status.State.Running != nil
		_, c.ID, _ = strings.Cut(status.ContainerID, "://")
		if last := status.LastTerminationState.Terminated; last != nil && last.ContainerID != status.ContainerID {
			_, c.LastID, _ = strings.Cut(last.ContainerID, "://")
		}
	}
	return containers
}
