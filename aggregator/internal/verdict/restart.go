package verdict

import (
	"cmp"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func lastRestart(pod *corev1.Pod, e Evidence) (Verdict, bool) {
	latest := lastRestarted(pod, e)
	if latest.ended == nil || pod.DeletionTimestamp != nil {
		return Verdict{}, false
	}
	v := latest.judge(e)
	basis := v.basisWith(e.basis(pod, []run{latest}))
	if pause, ok := latest.backOff(); ok && v.Code == api.Completed {
		v = latest.cleanExitLoop(pause)
		basis = append(basis, "backoff")
	}
	switch {
	case latest.diedWithNode(e):
		v = NodeDeath(pod, e.Death, e.Lost, true)
		v.Container = latest.spec.Name
		v.Run = latest.id
		v.excuseWithNode(pod, e.Node)
		basis = v.basisWith(nil)
	case v.Code == api.Unknown && latest.rebootedAfterDrain(e.Node):
		v = latest.verdict(api.NodeRebooted, "drain", "was restarted when node %s rebooted while it was cordoned.", pod.Spec.NodeName)
		v.Routine = true
		basis = append(basis, "cordon")
	case v.Code == api.PlannedRestart:
		v.Routine = true
	case !latest.seenByAgent(e) && v.Code != api.StartError:
		v.setAPIOnly()
	}
	if latest.statusLost() && latest.exit == nil {
		basis = append(basis, basisLost)
	}
	// An ID that only the history has cannot be the subject, since a later look without it must find the same one.
	v.subject = cmp.Or(short(runtimeID(latest.ended.ContainerID)), latest.spec.Name)
	v.Stage = Restarted
	v.Time = latest.ended.FinishedAt.Time
	if next := latest.status.State.Running; v.Time.IsZero() && next != nil {
		v.Time = next.StartedAt.Time
	}
	v.basis = basis
	for _, container := range v.restarts(&api.PodRecord{}, pod, e) {
		v.restartCount += container.Count
	}
	v.addLastWords([]run{latest}, e)
	return v, true
}

// lastRestarted returns the latest run that has been or will be restarted. Where one container's exit has restarted
// them all, it is that container's.
func lastRestarted(pod *corev1.Pod, e Evidence) (latest run) {
	rank := func(r run) time.Time {
		if r.restartedWithAll() {
			return time.Time{}
		}
		return r.ended.FinishedAt.Time
	}
	for _, r := range lastRuns(pod, e) {
		// A sidecar's end may be part of its pod's. If it is not, it soon appears as the last state.
		if r.ended == nil || !r.restarts() || r.sidecar() && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
			r = r.previous(e)
		}
		if r.ended != nil && (latest.ended == nil || rank(r).After(rank(latest))) {
			latest = r
		}
	}
	return latest
}

func short(id string) string { return id[:min(len(id), 12)] }

var backOffMessage = regexp.MustCompile(`^back-off (\S+) restarting`)

func (r run) backOff() (time.Duration, bool) {
	waiting := r.status.State.Waiting
	if waiting == nil || waiting.Reason != "CrashLoopBackOff" {
		return 0, false
	}
	m := backOffMessage.FindStringSubmatch(waiting.Message)
	if m == nil {
		return 0, false
	}
	pause, err := time.ParseDuration(m[1])
	return pause, err == nil && pause > 0
}

func (r run) cleanExitLoop(pause time.Duration) Verdict {
	ran := max(r.ended.FinishedAt.Sub(r.ended.StartedAt.Time), 0)
	if r.exit != nil {
		ran = r.exit.GetLifetime().AsDuration()
	}
	v := r.verdict(api.Completed, "application",
		"exited with code 0 after %s: its CrashLoopBackOff is a clean-exit loop, not a crash.", duration(ran))
	v.add("The kubelet now waits %s before each start, so it loses %d%% of its time to back-off.", duration(pause), 100*pause/(pause+ran))
	v.Routine = false
	return v
}
