package podcontroller

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	// maxOwners bounds those whose versions are remembered, at about 500 bytes each.
	maxOwners = 20_000
	// provenAfter is how long a version must have been in use for its change to explain nothing any more.
	provenAfter = 24 * time.Hour
)

// versions remembers the images and memory limits of each owner's last two kinds of healthy pod. It is only in memory, so
// a new leader knows those whose pods still exist.
type versions struct {
	mu      sync.Mutex
	byOwner *lru.Cache
}

type version struct {
	containers []verdict.Version
	// since is the creation of its first pod.
	since             time.Time
	succeeded, failed bool
}

type ownerVersions struct{ current, previous version }

func versionOf(pod *corev1.Pod) version {
	v := version{since: pod.CreationTimestamp.Time}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		v.containers = append(v.containers, verdict.Version{Container: c.Name, Image: c.Image, MemoryLimit: c.Resources.Limits.Memory().Value()})
	}
	return v
}

func (v version) is(other version) bool { return slices.Equal(v.containers, other.containers) }

func (v version) proven(now time.Time) bool { return v.succeeded || now.Sub(v.since) > provenAfter }

// note takes any version of a pod.
func (vs *versions) note(owner types.UID, pod *corev1.Pod, now time.Time) {
	seen := versionOf(pod)
	restarted := slices.ContainsFunc(podstate.Statuses(pod), func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	seen.failed = restarted || pod.Status.Phase == corev1.PodFailed
	seen.succeeded = !restarted && pod.Status.Phase == corev1.PodSucceeded
	if !seen.failed && !seen.succeeded && podstate.Condition(pod, corev1.PodReady).Status != corev1.ConditionTrue {
		return
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	known := vs.of(owner)
	switch {
	case seen.is(known.current):
		known.current.succeeded = known.current.succeeded || seen.succeeded
		known.current.failed = known.current.failed || seen.failed
		if seen.since.Before(known.current.since) {
			known.current.since = seen.since
		}
	case !seen.since.Before(known.current.since):
		if !known.current.failed || known.current.proven(now) {
			known.previous = known.current
		}
		known.current = seen
	case !seen.failed && seen.since.After(known.previous.since):
		known.previous = seen
	}
	vs.byOwner.Add(owner, known)
}

func (vs *versions) of(owner types.UID) ownerVersions {
	stored, _ := vs.byOwner.Get(owner)
	known, _ := stored.(ownerVersions)
	return known
}

// healthyBefore returns the containers of the last healthy version before a pod's own, or nil.
func (vs *versions) healthyBefore(owner types.UID, pod *corev1.Pod, now time.Time) []verdict.Version {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	known := vs.of(owner)
	own := versionOf(pod)
	switch {
	case own.is(known.current) && known.current.proven(now), own.since.Before(known.current.since):
		return nil
	case own.is(known.current), known.current.failed && !known.current.proven(now):
		return known.previous.containers
	}
	return known.current.containers
}
