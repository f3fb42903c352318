package kube

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// Pod is what the agent keeps of a pod.
type Pod struct {
	Namespace   string          `json:"namespace"`
	Name        string          `json:"name"`
	UID         string          `json:"uid"` // as the node knows it
	Phase       corev1.PodPhase `json:"phase"`
	Finished    bool            `json:"-"`
	Terminating bool            `json:"-"`
	Started     time.Time       `json:"started,omitzero"`
	Priority    int32           `json:"priority"`
	// Critical pods are never evicted.
	Critical      bool  `json:"critical,omitempty"`
	MemoryRequest int64 `json:"memoryRequest,omitempty"`
	DiskRequest   int64 `json:"diskRequest,omitempty"`
	DiskLimit     int64 `json:"diskLimit,omitempty"`

	Containers []Container `json:"containers"`
	EmptyDirs  []EmptyDir  `json:"emptyDirs,omitempty"`
	ConfigMaps []string    `json:"configMaps,omitempty"` // the volumes' names

	// IPs is empty for a pod in the host's network.
	IPs []netip.Addr `json:"-"`
	// HostPaths are on the node, and MountPaths in the containers.
	HostPaths   []string `json:"-"`
	MountPaths  []string `json:"-"`
	NoLastWords bool     `json:"-"`

	SecretVolumes []SecretVolume `json:"-"`
}

// Container is a container of any kind.
type Container struct {
	Name      string    `json:"name"`
	ID        string    `json:"id,omitempty"` // without the runtime's prefix
	LastID    string    `json:"-"`            // of the run before
	Running   bool      `json:"running,omitempty"`
	DiskLimit int64     `json:"diskLimit,omitempty"`
	Started   time.Time `json:"-"`
	Secrets   Secrets   `json:"-"`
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
	secretVolumes := secretVolumesOf(full)
	pod := Pod{
		Namespace:     full.Namespace,
		Name:          full.Name,
		UID:           wire.PodUID(full),
		Phase:         full.Status.Phase,
		Finished:      wire.Finished(full),
		Terminating:   full.DeletionTimestamp != nil,
		MemoryRequest: requests.Memory().Value(),
		DiskRequest:   requests.StorageEphemeral().Value(),
		DiskLimit:     limits.StorageEphemeral().Value(),
		Containers:    containersOf(full, secretVolumes),
		SecretVolumes: secretVolumes,
		Critical:      wire.Critical(full),
		NoLastWords:   api.RefusesLastWords(full),
	}
	for _, ip := range full.Status.PodIPs {
		if parsed, err := netip.ParseAddr(ip.IP); err == nil && !full.Spec.HostNetwork {
			pod.IPs = append(pod.IPs, parsed)
		}
	}
	for _, spec := range slices.Concat(full.Spec.InitContainers, full.Spec.Containers) {
		for _, mount := range spec.VolumeMounts {
			if !slices.Contains(pod.MountPaths, mount.MountPath) {
				pod.MountPaths = append(pod.MountPaths, mount.MountPath)
			}
		}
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
		case volume.HostPath != nil:
			pod.HostPaths = append(pod.HostPaths, volume.HostPath.Path)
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

func containersOf(full *corev1.Pod, secretVolumes []SecretVolume) []Container {
	var containers []Container
	for _, spec := range slices.Concat(full.Spec.InitContainers, full.Spec.Containers) {
		containers = append(containers, Container{
			Name:      spec.Name,
			DiskLimit: spec.Resources.Limits.StorageEphemeral().Value(),
			Secrets:   secretsOf(spec, secretVolumes),
		})
	}
	for _, spec := range full.Spec.EphemeralContainers {
		secrets := secretsOf(corev1.Container(spec.EphemeralContainerCommon), secretVolumes)
		containers = append(containers, Container{Name: spec.Name, Secrets: secrets})
	}
	statuses := slices.Concat(full.Status.InitContainerStatuses, full.Status.ContainerStatuses, full.Status.EphemeralContainerStatuses)
	for _, status := range statuses {
		i := slices.IndexFunc(containers, func(c Container) bool { return c.Name == status.Name })
		if i < 0 {
			continue
		}
		c := &containers[i]
		c.Running = status.State.Running != nil
		if c.Running {
			c.Started = status.State.Running.StartedAt.Time
		}
		_, c.ID, _ = strings.Cut(status.ContainerID, "://")
		if last := status.LastTerminationState.Terminated; last != nil && last.ContainerID != status.ContainerID {
			_, c.LastID, _ = strings.Cut(last.ContainerID, "://")
		}
	}
	return containers
}
