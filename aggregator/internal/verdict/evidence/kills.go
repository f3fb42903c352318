package evidence

import (
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Kill is the kubelet's reason to stop one container of a living pod. Only its Events tell of that.
type Kill string

// The reasons, in the words of those Events.
const (
	LivenessProbe Kill = "liveness"
	StartupProbe  Kill = "startup"
	PostStartHook Kill = "FailedPostStartHook"
	Resize        Kill = "resize requires restart"
	NewDefinition Kill = "definition changed"
)

// probeToKill is how soon the kubelet acts on a probe's last failure.
const probeToKill = 10 * time.Second

var (
	checkKill   = regexp.MustCompile(`^(?:Container|Init container) \S+ failed (liveness|startup) probe|^(FailedPostStartHook)$`)
	plannedKill = regexp.MustCompile(`^(?:Container|Init container) \S+ (resize requires restart|definition changed)`)
)

func killIn(event Event, pattern *regexp.Regexp) Kill {
	if m := pattern.FindStringSubmatch(event.Message); m != nil {
		return Kill(strings.Join(m[1:], ""))
	}
	return ""
}

// covers reports whether an Event of the kubelet's, or part of a series, can be about this run.
func (r Run) covers(event Event) bool {
	if event.Container != r.Spec.Name {
		return false
	}
	started := r.Status.State.Running
	switch {
	case r.Ended != nil:
		return !event.First.After(r.Finished().Add(time.Second)) && !event.Last.Before(r.Ended.StartedAt.Time)
	case started != nil:
		return !event.Last.Before(started.StartedAt.Time)
	default:
		return false
	}
}

// Killing returns the last Event that says that the kubelet is stopping this run.
func (r Run) Killing() (Event, bool) { return r.killing(func(Event) bool { return true }) }

func (r Run) killing(want func(Event) bool) (Event, bool) {
	return r.Pod.Latest(func(event Event) bool { return event.Reason == "Killing" && r.covers(event) && want(event) })
}

// endedBy reports whether the kill in an Event was this run's end. A series of Events can span a run that ended
// otherwise, so where the kernel saw the end it must agree.
func (r Run) endedBy(killing Event) bool {
	if r.Exit != nil {
		return r.StoppedByRuntime() || r.HasPreStop()
	}
	// Without the agent's evidence, an Event from the second in which this run began may be about the run before.
	return r.Ended != nil && (r.Status.RestartCount == 0 || killing.Last.After(r.Ended.StartedAt.Time))
}

// PlannedKill returns Resize or NewDefinition if that ended the run, and otherwise nothing.
func (r Run) PlannedKill() Kill {
	killing, ok := r.killing(func(event Event) bool { return killIn(event, plannedKill) != "" || killIn(event, checkKill) != "" })
	if !ok || !r.endedBy(killing) {
		return ""
	}
	return killIn(killing, plannedKill)
}

// FailedCheck returns the probe or hook whose failure ended the run, or nothing.
func (r Run) FailedCheck() Kill {
	killing, ok := r.killing(func(event Event) bool { return killIn(event, checkKill) != "" })
	check := killIn(killing, checkKill)
	if !ok {
		killing, check = r.unexplainedKill()
	}
	if check == "" || !r.endedBy(killing) {
		return ""
	}
	return check
}

// unexplainedKill is for the last container of a pod that is never restarted. The kubelet then stops the whole pod, and does
// not say why. What shows a probe is a stop that nothing else explains, right after enough failures.
func (r Run) unexplainedKill() (Event, Kill) {
	p := r.Pod
	killing, ok := r.Killing()
	deleted := p.DeletionTimestamp != nil && !p.DeletedLate && !killing.Last.Before(p.DeletedAt)
	switch {
	case !ok || deleted || p.Spec.RestartPolicy != corev1.RestartPolicyNever:
		return Event{}, ""
	case r.failedUpTo(killing, LivenessProbe, r.Spec.LivenessProbe):
		return killing, LivenessProbe
	case r.failedUpTo(killing, StartupProbe, r.Spec.StartupProbe):
		return killing, StartupProbe
	}
	return Event{}, ""
}

func (r Run) failedUpTo(killing Event, check Kill, probe *corev1.Probe) bool {
	failures := int32(0)
	justBefore := false
	for _, event := range r.Pod.Events {
		if r.isFailure(check, event) {
			failures += max(event.Count, 1)
			justBefore = justBefore || killing.Last.Sub(event.Last).Abs() <= probeToKill
		}
	}
	return probe != nil && justBefore && failures >= probe.FailureThreshold
}

func (r Run) isFailure(check Kill, event Event) bool {
	if check == PostStartHook {
		return event.Reason == string(PostStartHook) && r.covers(event)
	}
	return event.Reason == "Unhealthy" && r.covers(event) && strings.HasPrefix(strings.ToLower(event.Message), string(check)+" probe ")
}

// LastFailure returns the last Event that tells how that probe or hook failed.
func (r Run) LastFailure(check Kill) (Event, bool) {
	return r.Pod.Latest(func(event Event) bool { return r.isFailure(check, event) })
}
