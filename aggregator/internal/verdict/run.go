package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// run is one run of one container, as the kubelet and the kernel saw it. Either may have yet to see its end.
type run struct {
	pod    *corev1.Pod
	spec   *corev1.Container
	status *corev1.ContainerStatus
	index  int
	init   bool

	id    string // empty if it never started
	ended *corev1.ContainerStateTerminated
	exit  *epitaphv1.ContainerExit
}

// lastRuns returns the present run of each container that has a status.
func lastRuns(pod *corev1.Pod, e Evidence) []run {
	var runs []run
	join := func(specs []corev1.Container, statuses []corev1.ContainerStatus, init bool) {
		for i := range specs {
			j := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == specs[i].Name })
			if j < 0 {
				continue
			}
			r := run{pod: pod, spec: &specs[i], status: &statuses[j], index: len(runs), init: init}
			if r.status.State.Waiting == nil {
				r = r.with(cmp.Or(runtimeID(r.status.ContainerID), e.LostIDs[r.spec.Name]), r.status.State.Terminated, e)
			}
			runs = append(runs, r)
		}
	}
	join(pod.Spec.InitContainers, pod.Status.InitContainerStatuses, true)
	join(pod.Spec.Containers, pod.Status.ContainerStatuses, false)
	return runs
}

// with returns another run of the same container.
func (r run) with(id string, ended *corev1.ContainerStateTerminated, e Evidence) run {
	if ended != nil {
		id = cmp.Or(runtimeID(ended.ContainerID), id)
	}
	r.id = id
	r.ended = ended
	r.exit = e.Exits[id]
	// Where the kubelet has a real code and the kernel another, the two speak of different processes. Without its shim, a
	// runtime has no real code.
	if r.exit != nil && ended != nil && !r.statusLost() && !r.exit.GetOrphaned() && r.exit.GetExitCode() != ended.ExitCode {
		r.exit = nil
	}
	// The runtime's own process is the container's until it becomes the command.
	if ended == nil && strings.HasPrefix(r.exit.GetProcess().GetName(), "runc:[") {
		r.exit = nil
	}
	return r
}

// previous returns the run in the container's last state. One that the kubelet made up has no ID, as when CRI-O has
// forgotten its containers in a reboot.
func (r run) previous(e Evidence) run {
	last := r.status.LastTerminationState.Terminated
	if last == nil {
		return r.with("", nil, e)
	}
	return r.with(e.LostIDs[r.spec.Name], last, e)
}

func runtimeID(statusID string) string {
	_, id, _ := strings.Cut(statusID, "://")
	return id
}

func (r run) over() bool { return r.ended != nil || r.exit != nil }

// statusLost reports whether the kubelet or the runtime lost the container, and made up its exit code.
func (r run) statusLost() bool {
	return r.ended != nil && (r.ended.Reason == "ContainerStatusUnknown" || r.ended.Reason == "Unknown")
}

func (r run) code() int32 {
	if r.exit != nil || r.ended == nil {
		return r.exit.GetExitCode()
	}
	return r.ended.ExitCode
}

// finished is far in the future for a run whose end has no time, so that it sorts after all others.
func (r run) finished() time.Time {
	if r.ended == nil || r.ended.FinishedAt.IsZero() {
		return time.Unix(1<<40, 0)
	}
	return r.ended.FinishedAt.Time
}

func (r run) sidecar() bool {
	return r.init && ptr.Deref(r.spec.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func (r run) restarts() bool {
	if r.restartedWithAll() {
		return true
	}
	switch corev1.RestartPolicy(ptr.Deref(r.spec.RestartPolicy, corev1.ContainerRestartPolicy(r.pod.Spec.RestartPolicy))) {
	case corev1.RestartPolicyAlways:
		return !r.init || r.sidecar() || r.code() != 0
	case corev1.RestartPolicyOnFailure:
		return r.code() != 0
	default:
		return len(r.spec.RestartPolicyRules) > 0 && r.pod.Status.Phase != corev1.PodFailed // the kubelet will tell
	}
}

// failsPod reports whether this end makes the pod Failed, once its other containers are done.
func (r run) failsPod() bool { return r.over() && r.code() != 0 && !r.restarts() }

// endedAlone reports whether the run ended for good without help from whatever began to stop the pod at that time.
func (r run) endedAlone(e Evidence, at time.Time) bool {
	switch {
	case !r.over() || r.restarts():
		return false
	case r.exit == nil || r.hasPreStop():
		return r.finished().Before(at)
	default:
		_, probed := r.failedProbe(e)
		return !r.stoppedByRuntime() || probed
	}
}

func (r run) hasPreStop() bool { return r.spec.Lifecycle != nil && r.spec.Lifecycle.PreStop != nil }

// kubeletMayStop reports whether the kubelet has a reason of its own to stop this container in a living pod.
func (r run) kubeletMayStop() bool {
	return r.spec.LivenessProbe != nil || r.spec.StartupProbe != nil || r.spec.Lifecycle != nil && r.spec.Lifecycle.PostStart != nil
}

// grace is the longest that the kubelet waits between asking this container to stop and killing it.
func (r run) grace() time.Duration {
	seconds := ptr.Deref(r.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	for _, probe := range []*corev1.Probe{r.spec.LivenessProbe, r.spec.StartupProbe} {
		if probe != nil {
			seconds = max(seconds, ptr.Deref(probe.TerminationGracePeriodSeconds, 0))
		}
	}
	const year = 365 * 24 * 3600 // keeps the product below from overflowing
	return time.Duration(min(seconds, year)) * time.Second
}

// verdict makes a verdict whose sentence begins with the container.
func (r run) verdict(code api.ReasonCode, caller, format string, args ...any) Verdict {
	kind := "Container"
	if r.init && !r.sidecar() {
		kind = "Init container"
	}
	v := newVerdict(code, caller, `%s "%s" %s`, kind, r.spec.Name, fmt.Sprintf(format, args...))
	v.Container, v.Run = r.spec.Name, r.id
	return v
}
