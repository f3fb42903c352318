// Package evidence holds what is known of a pod, and joins it to the runs of the pod's containers. It says what happened,
// and not which of it was the cause.
package evidence

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Evidence is what is known of one pod, beside its own spec and status. Any of it may be missing.
type Evidence struct {
	// From the agent.
	Exits     map[string]*epitaphv1.ContainerExit // by container ID
	ExitTimes map[string]time.Time                // the same, by the node's clock
	// ClockLag turns a time by the node's clock into one by the aggregator's.
	ClockLag time.Duration
	Overruns map[StorageLimit]*epitaphv1.StorageUse
	OOMs     []OOM
	LogTails map[string]*epitaphv1.LogTail // by container ID
	Shares   map[string]Share              // by resource

	// From the API.
	Events []Event
	Job    *batchv1.Job
	// JobShrunkAt is when the Job's parallelism was last seen to be lowered.
	JobShrunkAt time.Time
	// CronJob is set where the pod's Job was one of its runs, made at RunCreated, and has been deleted.
	CronJob    *batchv1.CronJob
	RunCreated time.Time
	// Tie is to an earlier death, or nil.
	Tie *Tie
	// RetriesSpent says that the Job has had all its free retries for whatever ended this pod.
	RetriesSpent bool
	// Node is nil where it is gone. For a pod that is being deleted, it is the last version that ExplainsDeletion.
	Node *corev1.Node
	// NodeNotices are the Events on its node for which IsNotice holds.
	NodeNotices []Event
	// Caller is the user who deleted or evicted the pod, where the admission webhook has seen that.
	Caller string
	// Death is that of a node under this pod, and Lost the pod's entry in it.
	Death *api.NodeRecord
	Lost  api.LostPod
	// ImagesRemoved says that the node lost images during its present disk pressure.
	ImagesRemoved bool
	// Preemptor looks up a pod that can have preempted this one. It returns an empty Neighbor for any other.
	Preemptor func(uid string) Neighbor
	// NameNeighbors allows naming a pod in another namespace.
	NameNeighbors bool

	// From the pod's earlier versions.
	podstate.History
	// EndSeen is when this process saw the pod finish or go. It is zero for one that had finished before.
	EndSeen time.Time
	// Now dates a verdict that nothing else does.
	Now time.Time
}

// OOM is an OOM kill, at a time by the node's clock.
type OOM struct {
	Time time.Time
	*epitaphv1.ProcessOOM
}

// Neighbor is another pod. It has only a UID where the pod is not known.
type Neighbor struct{ UID, Namespace, Name string }

// StorageLimit tells a pod's storage limits apart: a volume's, a container's or, with neither, the pod's.
type StorageLimit struct{ Volume, Container string }

// LimitOf returns the limit that a use counts against.
func LimitOf(use *epitaphv1.StorageUse) StorageLimit {
	return StorageLimit{use.GetVolume(), use.GetContainer()}
}

// JobShrank reports whether the pod was deleted as its Job's parallelism was lowered. It allows for a busy Job controller,
// and for the API server's clock.
func (e *Evidence) JobShrank() bool {
	return !e.JobShrunkAt.IsZero() && e.DeletedAt.Sub(e.JobShrunkAt).Abs() < 30*time.Second
}
