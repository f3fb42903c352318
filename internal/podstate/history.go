package podstate

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/wire"
)

// History is what a pod's last version no longer shows.
type History struct {
	// DeletedAt is when the pod's deletion was asked for, if it had not finished by then.
	DeletedAt time.Time
	// DeletedLate says that it had.
	DeletedLate bool
	Gone        bool
	// LostIDs has the last ID of each container whose status has lost it.
	LostIDs map[string]string
	// Obstacle is the last that its status showed. The kubelet overwrites that when the pod ends.
	Obstacle *api.Obstacle
}

// After adds a change of the pod. before may be nil. The time of a deletion comes from its first version, since the
// kubelet's final delete moves the timestamp.
func (h History) After(before, now *corev1.Pod) History {
	h.Obstacle = cmp.Or(obstacle.InStatus(now), obstacle.InStatus(before), h.Obstacle)
	if lost := LostIDs(before, now); lost != nil {
		h.LostIDs = maps.Collect(maps.All(h.LostIDs)) // the old map may be shared
		maps.Copy(h.LostIDs, lost)
	}
	if now.DeletionTimestamp == nil || !h.DeletedAt.IsZero() || h.DeletedLate {
		return h
	}
	if grace := ptr.Deref(now.DeletionGracePeriodSeconds, 0); grace > 0 || !wire.Finished(now) {
		h.DeletedAt = now.DeletionTimestamp.Add(-time.Duration(grace) * time.Second)
	} else {
		h.DeletedLate = before != nil && before.DeletionTimestamp == nil && wire.Finished(before)
	}
	return h
}

// LostIDs finds the containers whose status no longer has their ID, as after an eviction.
func LostIDs(before, now *corev1.Pod) map[string]string {
	if before == nil {
		return nil
	}
	var lost map[string]string
	statuses := Statuses(now)
	for _, was := range Statuses(before) {
		id := RuntimeID(was.ContainerID)
		hasNoID := func(s corev1.ContainerStatus) bool { return s.Name == was.Name && s.ContainerID == "" }
		if id != "" && slices.ContainsFunc(statuses, hasNoID) {
			if lost == nil {
				lost = map[string]string{}
			}
			lost[was.Name] = id
		}
	}
	return lost
}

// Statuses returns those of the init containers, and then the others'.
func Statuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// RuntimeID takes the runtime's name off an ID from a pod's status.
func RuntimeID(statusID string) string {
	_, id, _ := strings.Cut(statusID, "://")
	return id
}

// ShortID is a run's ID as a record has it.
func ShortID(id string) string { return id[:min(len(id), 12)] }
