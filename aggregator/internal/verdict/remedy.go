package verdict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// Remedy is the verdict on a pod that Epitaph is about to evict.
func Remedy(pod *corev1.Pod, reason string) Verdict {
	v := newVerdict(api.Remedied, "epitaph", "%s", reason)
	v.Stage = Ending
	v.subject = string(pod.UID)
	return v
}

// Evicting is the condition by which a later Judge finds such a verdict again.
func (v Verdict) Evicting() corev1.PodCondition {
	return corev1.PodCondition{Type: api.EvictingCondition, Status: corev1.ConditionTrue, Reason: string(v.Code), Message: v.Reason}
}

// RemedyReason is why Epitaph has set out to evict a pod, or empty.
func RemedyReason(pod *corev1.Pod) string {
	return podstate.Condition(pod, api.EvictingCondition).Message
}

// byRemedy needs a sign that the eviction went through. The kubelet overwrites that if it then evicts the pod too.
func byRemedy(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	reason := RemedyReason(pod)
	by := podstate.Condition(pod, corev1.DisruptionTarget).Reason
	evicted := by == "EvictionByEvictionAPI" || by == string(api.Remedied) || by == corev1.PodReasonTerminationByKubelet
	if reason == "" || !evicted || pod.DeletionTimestamp == nil && !e.Gone || e.DeletedLate || endedFirst(runs, e, e.DeletedAt) {
		return Verdict{}, false
	}
	return Remedy(pod, reason), true
}

// BacksOff reports whether a container of the pod waits in a back-off.
func BacksOff(pod *corev1.Pod) bool {
	return slices.ContainsFunc(lastRuns(pod, Evidence{}), func(r run) bool { _, ok := r.backOff(); return ok })
}

// Loop is a container that keeps exiting by choice.
type Loop struct {
	Container string
	ExitCode  int32
	BackOff   time.Duration
}

// CleanLoop returns the longest back-off in a pod, if every container that is down chose one of the clean exit codes.
// A probe's kill can end in exit 0 too, so a container with a probe needs the agent's evidence.
func CleanLoop(pod *corev1.Pod, e Evidence, clean []int32) (longest Loop, ok bool) {
	for _, r := range lastRuns(pod, e) {
		pause, waiting := r.backOff()
		if waiting {
			r = r.with("", r.status.LastTerminationState.Terminated, e)
		} else if !r.over() || !r.restarts() {
			continue
		}
		if !r.over() || r.init && !r.sidecar() || !slices.Contains(clean, r.code()) || r.exit == nil && r.kubeletMayStop() {
			return Loop{}, false
		}
		if code := r.judge(e).Code; code != api.Completed && code != api.ApplicationError {
			return Loop{}, false
		}
		if pause > longest.BackOff {
			longest = Loop{r.spec.Name, r.code(), pause}
		}
	}
	return longest, longest.BackOff > 0
}
