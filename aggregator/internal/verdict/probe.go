package verdict

import (
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// probeToKill is how soon the kubelet acts on a probe's last failure.
const probeToKill = 10 * time.Second

var probeKill = regexp.MustCompile(`^(?:Container|Init container) \S+ failed (liveness|startup) probe|^(FailedPostStartHook)$`)

// covers reports whether an Event of the kubelet's, or part of a series, can be about this run.
func (r run) covers(event Event) bool {
	if event.Container != r.spec.Name {
		return false
	}
	started := r.status.State.Running
	switch {
	case r.ended != nil:
		return !event.First.After(r.finished().Add(time.Second)) && !event.Last.Before(r.ended.StartedAt.Time)
	case started != nil:
		return !event.Last.Before(started.StartedAt.Time)
	default:
		return false
	}
}

func (r run) unhealthy(kind string, event Event) bool {
	return event.Reason == "Unhealthy" && r.covers(event) && strings.HasPrefix(strings.ToLower(event.Message), kind+" probe ")
}

// killingFor returns the Event of a kill by the kubelet, and why: "liveness", "startup" or "FailedPostStartHook".
func (r run) killingFor(e Evidence) (killing Event, why string) {
	if killing, ok := e.latest(func(event Event) bool {
		return event.Reason == "Killing" && r.covers(event) && probeKill.MatchString(event.Message)
	}); ok {
		m := probeKill.FindStringSubmatch(killing.Message)
		return killing, m[1] + m[2]
	}
	// For the last container of a pod that is never restarted, the kubelet stops the whole pod and does not say why.
	// What shows it is a stop that nothing else explains, right after enough failures.
	killing, ok := e.latest(func(event Event) bool { return event.Reason == "Killing" && r.covers(event) })
	deleted := r.pod.DeletionTimestamp != nil && !e.DeletedLate && !killing.Last.Before(e.DeletedAt)
	if !ok || deleted || r.pod.Spec.RestartPolicy != corev1.RestartPolicyNever {
		return Event{}, ""
	}
	for _, probe := range []struct {
		kind string
		spec *corev1.Probe
	}{{"liveness", r.spec.LivenessProbe}, {"startup", r.spec.StartupProbe}} {
		failures := int32(0)
		justBefore := false
		for _, event := range e.Events {
			if r.unhealthy(probe.kind, event) {
				failures += max(event.Count, 1)
				justBefore = justBefore || killing.Last.Sub(event.Last).Abs() <= probeToKill
			}
		}
		if probe.spec != nil && justBefore && failures >= probe.spec.FailureThreshold {
			return killing, probe.kind
		}
	}
	return Event{}, ""
}

// endedBy reports whether the kill in an Event was this run's end. A series of Events can span a run that ended
// otherwise, so where the kernel saw the end it must agree.
func (r run) endedBy(killing Event) bool {
	if r.exit != nil {
		return r.stoppedByRuntime() || r.hasPreStop()
	}
	// Without the agent's evidence, an Event from the second in which this run began may be about the run before.
	return r.ended != nil && (r.status.RestartCount == 0 || killing.Last.After(r.ended.StartedAt.Time))
}

// failedProbe finds a kill by the kubelet, which only Events tell of.
func (r run) failedProbe(e Evidence) (Verdict, bool) {
	killing, kind := r.killingFor(e)
	if kind == "" || !r.endedBy(killing) {
		return Verdict{}, false
	}
	if kind == "FailedPostStartHook" {
		v := r.verdict(api.StartError, "kubelet", "was stopped because its postStart hook failed.")
		failure, _ := e.latest(func(event Event) bool { return event.Reason == kind && r.covers(event) })
		v.output = failure.Output
		return v, true
	}
	failure, explained := e.latest(func(event Event) bool { return r.unhealthy(kind, event) })
	how := probeFailure(failure.Output)
	v := r.verdict(api.ProbeFailed, "kubelet", "failed its %s probe, and the kubelet stopped it.", kind)
	if how != "" {
		v = r.verdict(api.ProbeFailed, "kubelet", "failed its %s probe (%s), and the kubelet stopped it.", kind, how)
	}
	v.output = failure.Output
	if sentence := r.killedAfterGrace(); sentence != "" {
		v.add("It %s", sentence)
	}
	r.addSlowStop(&v, e)
	if how == probeTimedOut {
		r.addThrottling(&v)
	}
	v.Tentative = !explained
	return v, true
}
