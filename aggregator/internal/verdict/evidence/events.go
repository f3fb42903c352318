package evidence

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/internal/obstacle"
)

// Event is a Kubernetes Event about the pod, or a series of equal ones. The pod's owner can make any, so it is a claim.
type Event struct {
	Reason, Action, Message, Source, Container string
	// Output is what a probe or a hook wrote. It is last words, and no part of Message. Failure is its kind, for a probe.
	Output      string
	Failure     ProbeFailure
	Count       int32
	First, Last time.Time
}

// eventReasons are those of the Events that are evidence.
var eventReasons = []string{
	"Killing", "Unhealthy", "FailedPostStartHook", "Evicted", "DeadlineExceeded", "Preempting", // the kubelet's
	"Preempted",                               // the scheduler's
	"ScaleDown", "EvictedByVPA", "EvictedPod", // the cluster autoscaler's and the vertical one's; Karpenter's is "Evicted"
	"Evict", // Volcano's
}

// Descheduled is the action in the descheduler's Events. Their reason is the name of its strategy.
const Descheduled = "Descheduled"

// The reasons for which a kubelet rejects a pod.
var (
	// refusedSpec are about something that the pod asks for. The scheduler knows none of them, so a retry ends the same.
	refusedSpec = []string{
		"SysctlForbidden", "AppArmor", "PodOSSelectorNodeLabelDoesNotMatch", "PodOSNotSupported", "SMTAlignmentError",
		"InitContainerRestartPolicyForbidden", "SupplementalGroupsPolicyNotSupported", "PodLevelResourcesNotSupported",
		"PodFeatureUnsupported", "PerPodPIDLimitNotSupported", "SecurityProfileOCIUnsupported",
	}
	// refusedPlace are about the node as it is now. So is each that begins with "OutOf".
	refusedPlace = []string{
		"NodeAffinity", "NodePorts", "NodeName", "TaintToleration", "TopologyAffinityError", "UnexpectedAdmissionError",
		"VolumeAttachmentLimitExceeded", "NodeShutdown",
	}
)

// IsRejection holds for each reason for which a kubelet rejects a pod.
func IsRejection(reason string) bool {
	return RejectsSpec(reason) || slices.Contains(refusedPlace, reason) || strings.HasPrefix(reason, "OutOf")
}

// RejectsSpec holds for those that any node would give.
func RejectsSpec(reason string) bool { return slices.Contains(refusedSpec, reason) }

// IsEvidence reports whether an Event about a pod can bear on a verdict.
func IsEvidence(event *corev1.Event) bool {
	if event.Action == Descheduled {
		return event.Type == corev1.EventTypeNormal // a Warning is an eviction that failed
	}
	known := slices.Contains(eventReasons, event.Reason) || IsRejection(event.Reason) || obstacle.IsEvent(event.Reason)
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
		}.SplitOutput())
	}
	return converted
}

// Latest returns the last Event that satisfies want, whatever their order.
func (e *Evidence) Latest(want func(Event) bool) (found Event, ok bool) {
	for _, event := range e.Events {
		if want(event) && (!ok || cmp.Or(event.Last.Compare(found.Last), cmp.Compare(event.Message, found.Message)) > 0) {
			found, ok = event, true
		}
	}
	return found, ok
}
