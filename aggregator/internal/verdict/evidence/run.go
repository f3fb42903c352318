package evidence

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Run is one run of one container, as the kubelet and the kernel saw it. Either may have yet to see its end.
type Run struct {
	Pod    *Pod
	Spec   *corev1.Container
	Status *corev1.ContainerStatus
	Init   bool
	index  int

	ID    string // empty if it never started
	Ended *corev1.ContainerStateTerminated
	Exit  *epitaphv1.ContainerExit
}

// With returns another run of the same container.
func (r Run) With(id string, ended *corev1.ContainerStateTerminated) Run {
	if ended != nil {
		id = cmp.Or(podstate.RuntimeID(ended.ContainerID), id)
	}
	r.ID = id
	r.Ended = ended
	r.Exit = r.Pod.Exits[id]
	// Where the kubelet has a real code and the kernel another, the two speak of different processes. Without its shim, a
	// runtime has no real code.
	if r.Exit != nil && ended != nil && !r.StatusLost() && !r.Exit.GetOrphaned() && r.Exit.GetExitCode() != ended.ExitCode {
		r.Exit = nil
	}
	// The runtime's own process is the container's until it becomes the command.
	if ended == nil && strings.HasPrefix(r.Exit.GetProcess().GetName(), "runc:[") {
		r.Exit = nil
	}
	return r
}

// Previous returns the run in the container's last state. One that the kubelet made up has no ID, as when CRI-O has
// forgotten its containers in a reboot.
func (r Run) Previous() Run {
	last := r.Status.LastTerminationState.Terminated
	if last == nil {
		return r.With("", nil)
	}
	return r.With(r.Pod.LostIDs[r.Spec.Name], last)
}

// Started reports whether the runtime has made the container.
func (r Run) Started() bool { return r.ID != "" }

// Over reports whether the kubelet or the kernel has seen its end.
func (r Run) Over() bool { return r.Ended != nil || r.Exit != nil }

// StatusLost reports whether the kubelet or the runtime lost the container, and made up its exit code.
func (r Run) StatusLost() bool {
	return r.Ended != nil && (r.Ended.Reason == "ContainerStatusUnknown" || r.Ended.Reason == "Unknown")
}

// EndLost reports whether, besides, no agent has its real exit.
func (r Run) EndLost() bool { return r.StatusLost() && r.Exit == nil }

// Code is its exit code, by the kernel's word if there is any.
func (r Run) Code() int32 {
	if r.Exit != nil || r.Ended == nil {
		return r.Exit.GetExitCode()
	}
	return r.Ended.ExitCode
}

// Finished is far in the future for a run whose end has no time, so that it sorts after all others.
func (r Run) Finished() time.Time {
	if r.Ended == nil || r.Ended.FinishedAt.IsZero() {
		return time.Unix(1<<40, 0)
	}
	return r.Ended.FinishedAt.Time
}

// Length is zero where it is not known.
func (r Run) Length() time.Duration {
	if r.Exit != nil {
		return r.Exit.GetLifetime().AsDuration()
	}
	if r.Ended == nil || r.Ended.StartedAt.Unix() <= 0 || r.Ended.FinishedAt.IsZero() { // a failed start is dated 1970
		return 0
	}
	return max(r.Ended.FinishedAt.Sub(r.Ended.StartedAt.Time), 0)
}

// Number counts from 1. The kubelet counts a restart only once the next run has begun.
func (r Run) Number() int32 {
	isLastState := r.Ended != nil && r.Ended == r.Status.LastTerminationState.Terminated
	if isLastState && r.Status.State.Waiting == nil {
		return r.Status.RestartCount
	}
	return r.Status.RestartCount + 1
}

// Sidecar holds for a native one.
func (r Run) Sidecar() bool {
	return r.Init && ptr.Deref(r.Spec.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

// Restarts reports whether the kubelet starts the container again after this end.
func (r Run) Restarts() bool {
	if r.RestartedWithAll() {
		return true
	}
	switch corev1.RestartPolicy(ptr.Deref(r.Spec.RestartPolicy, corev1.ContainerRestartPolicy(r.Pod.Spec.RestartPolicy))) {
	case corev1.RestartPolicyAlways:
		return !r.Init || r.Sidecar() || r.Code() != 0
	case corev1.RestartPolicyOnFailure:
		return r.Code() != 0
	default:
		return len(r.Spec.RestartPolicyRules) > 0 && r.Pod.Status.Phase != corev1.PodFailed // the kubelet will tell
	}
}

// EndedInRestart reports whether the status shows a present run's end, and that is a restart. A sidecar's end may be part of
// its pod's. If it is not, it soon appears as the last state.
func (r Run) EndedInRestart() bool {
	return r.Ended != nil && r.Restarts() && (!r.Sidecar() || r.Pod.Spec.RestartPolicy == corev1.RestartPolicyAlways)
}

// RestartedWithAll holds for a run that the kubelet ended because another container's exit restarts the whole pod.
func (r Run) RestartedWithAll() bool {
	if r.Ended != nil && r.Ended.Reason == "RestartingAllContainers" { // it has an invented 137, no ID and no times
		return true
	}
	return r.StoppedByRuntime() && podstate.Condition(r.Pod.Pod, corev1.AllContainersRestarting).Status == corev1.ConditionTrue
}

// FailsPod reports whether this end makes the pod Failed, once its other containers are done.
func (r Run) FailsPod() bool { return r.Over() && r.Code() != 0 && !r.Restarts() }

// DiedWithNode goes by the container's ID, so that no clock can put a later run down to an earlier death.
func (r Run) DiedWithNode() bool {
	endUnseen := r.Exit == nil && (r.Ended == nil || r.StatusLost())
	return r.Pod.Death != nil && endUnseen && r.Started() && slices.Contains(r.Pod.Lost.Containers, podstate.ShortID(r.ID))
}

// endedAlone reports whether the run ended for good without help from whatever began to stop the pod at that time.
func (r Run) endedAlone(at time.Time) bool {
	switch {
	case !r.Over() || r.Restarts():
		return false
	case r.Exit == nil || r.HasPreStop():
		return r.Finished().Before(at)
	default:
		return !r.StoppedByRuntime() || r.FailedCheck() != ""
	}
}

// HasPreStop reports whether a hook may end the container before any signal does.
func (r Run) HasPreStop() bool { return r.Spec.Lifecycle != nil && r.Spec.Lifecycle.PreStop != nil }

// KubeletMayStop reports whether the kubelet has a reason of its own to stop this container in a living pod.
func (r Run) KubeletMayStop() bool {
	return r.Spec.LivenessProbe != nil || r.Spec.StartupProbe != nil || r.Spec.Lifecycle != nil && r.Spec.Lifecycle.PostStart != nil
}

// Grace is the longest that the kubelet waits between asking this container to stop and killing it.
func (r Run) Grace() time.Duration {
	seconds := ptr.Deref(r.Pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	for _, probe := range []*corev1.Probe{r.Spec.LivenessProbe, r.Spec.StartupProbe} {
		if probe != nil {
			seconds = max(seconds, ptr.Deref(probe.TerminationGracePeriodSeconds, 0))
		}
	}
	const year = 365 * 24 * 3600 // keeps the product below from overflowing
	return time.Duration(min(seconds, year)) * time.Second
}

var backOffMessage = regexp.MustCompile(`^back-off (\S+) restarting`)

// BackOff is how long the kubelet waits before it starts the container again. It is zero unless it is waiting so.
func (r Run) BackOff() time.Duration {
	waiting := r.Status.State.Waiting
	if waiting == nil || waiting.Reason != "CrashLoopBackOff" {
		return 0
	}
	m := backOffMessage.FindStringSubmatch(waiting.Message)
	if m == nil {
		return 0
	}
	pause, _ := time.ParseDuration(m[1]) // zero for what is no duration
	return max(pause, 0)
}
