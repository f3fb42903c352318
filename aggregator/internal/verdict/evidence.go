package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Evidence is what is known of one pod, beside its own spec and status. Any of it may be missing.
type Evidence struct {
	// From the agent.
	Exits     map[string]*epitaphv1.ContainerExit // by container ID
	ExitTimes map[string]time.Time                // the same, by the node's clock
	Overruns  map[OverrunKey]*epitaphv1.StorageUse
	OOMs      []OOM
	LogTails  map[string]*epitaphv1.LogTail // by container ID
	Shares    map[string]Share              // by resource

	// From the API.
	Events []Event
	Job    *batchv1.Job
	// JobShrunkAt is when the Job's parallelism was last seen to be lowered.
	JobShrunkAt time.Time
	// Node is nil where it is gone. For a pod that is being deleted, it is the last version that ExplainsDeletion.
	Node *corev1.Node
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
	History
	// EndSeen is when this process saw the pod finish or go. It is zero for one that had finished before.
	EndSeen time.Time
}

// History is what a pod's last version no longer shows.
type History = podstate.History

// OOM is an OOM kill, at a time by the node's clock.
type OOM struct {
	Time time.Time
	*epitaphv1.ProcessOOM
}

// Neighbor is another pod. It has only a UID where the pod is not known.
type Neighbor struct{ UID, Namespace, Name string }

// Event is a Kubernetes Event about the pod, or a series of equal ones. The pod's owner can make any, so it is a claim.
type Event struct {
	Reason, Action, Message, Source, Container string
	// Output is what a probe or a hook wrote. It is last words, and no part of Message.
	Output      string
	Count       int32
	First, Last time.Time
}

// latest returns the last Event that satisfies want, whatever their order.
func (e Evidence) latest(want func(Event) bool) (found Event, ok bool) {
	for _, event := range e.Events {
		if want(event) && (!ok || cmp.Or(event.Last.Compare(found.Last), cmp.Compare(event.Message, found.Message)) > 0) {
			found, ok = event, true
		}
	}
	return found, ok
}

// culprit tells of a pod no more than the readers of the victim's namespace may know.
func (e Evidence) culprit(victim *corev1.Pod, n Neighbor) (culprit *api.Culprit, phrase string) {
	culprit = &api.Culprit{PodUID: types.UID(n.UID)}
	switch {
	case n.Name == "":
		return culprit, "another pod"
	case n.Namespace != victim.Namespace && !e.NameNeighbors:
		return culprit, "a pod in another namespace"
	}
	culprit.PodNamespace, culprit.PodName = n.Namespace, n.Name
	return culprit, n.Namespace + "/" + n.Name
}

// basis names the kinds of evidence at hand, whether or not the verdict used them: it must only grow as evidence comes.
func (e Evidence) basis(pod *corev1.Pod, runs []run) []string {
	var parts []string
	have := func(part string, there bool) {
		if there {
			parts = append(parts, part)
		}
	}
	for _, r := range runs {
		have(fmt.Sprint("exit", r.index), r.exit != nil)
		have(fmt.Sprint("oom", r.index), r.loggedOOM(e) != nil)
		have("sandbox", r.sandboxExit(e) != nil)
	}
	have("disk", len(e.Overruns) > 0)
	have("share", len(e.Shares) > 0)
	have("imagegc", len(e.Shares) > 0 && e.ImagesRemoved)
	have("job", e.Job != nil)
	if pod.DeletionTimestamp != nil {
		have("node", nodeInitiator(e.Node) != "")
		have("own-node", e.Node != nil && podstate.BelongsToNode(pod))
		have("taint", hasEvictingTaint(e.Node))
		have("shrunk", e.jobShrank())
	}
	for _, event := range e.Events {
		have(event.Reason, slices.Contains(eventReasons, event.Reason))
		have(descheduled, event.Action == descheduled)
		have("rejected", isRejection(event.Reason))
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// eventReasons are those of the Events that are evidence.
var eventReasons = []string{
	"Killing", "Unhealthy", "FailedPostStartHook", "Evicted", "DeadlineExceeded", "Preempting", // the kubelet's
	"Preempted",                               // the scheduler's
	"ScaleDown", "EvictedByVPA", "EvictedPod", // the cluster autoscaler's and the vertical one's; Karpenter's is "Evicted"
	"Evict", // Volcano's
}

// descheduled is the action in the descheduler's Events. Their reason is the name of its strategy.
const descheduled = "Descheduled"

// IsEvidence reports whether an Event about a pod can bear on a verdict.
func IsEvidence(event *corev1.Event) bool {
	if event.Action == descheduled {
		return event.Type == corev1.EventTypeNormal // a Warning is an eviction that failed
	}
	known := slices.Contains(eventReasons, event.Reason) || isRejection(event.Reason) || obstacle.IsEvent(event.Reason)
	return known && !strings.HasPrefix(event.Message, "Readiness probe")
}

// EventsOf converts Kubernetes' Events.
func EventsOf(events []*corev1.Event) (converted []Event) {
	for _, event := range events {
		// The path is such as "spec.containers{main}".
		_, container, _ := strings.Cut(strings.TrimSuffix(event.InvolvedObject.FieldPath, "}"), "{")
		converted = append(converted, Event{
			Reason:    event.Reason,
			Action:    event.Action,
			Message:   event.Message,
			Source:    event.Source.Component,
			Container: container,
			Count:     event.Count,
			First:     event.FirstTimestamp.Time,
			Last:      event.LastTimestamp.Time,
		}.splitOutput())
	}
	return converted
}
