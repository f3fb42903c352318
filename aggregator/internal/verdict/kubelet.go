package verdict

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

// byKubelet judges a pod that its kubelet ended or refused.
func byKubelet(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	reason, message := pod.Status.Reason, pod.Status.Message
	if reason == "" || reason == "NodeLost" { // the node controller's note on a pod that may well be running
		reason, message = disruptedByKubelet(pod)
	}
	if reason == "" {
		return byKubeletsEvent(pod, e, runs)
	}
	return kubeletSays(pod, e, runs, reason, message)
}

// byKubeletsEvent is for the time between the kubelet's Event, which comes before the kill, and the status, which comes
// after it. For a pod that exits 0 the status may never say. But the pod's owner can make such an Event too. So it does
// not count against what the kernel saw, and it earns a retry only where the kernel bears it out.
func byKubeletsEvent(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	event, ok := e.latest(func(event Event) bool {
		ends := slices.Contains([]string{"Evicted", "DeadlineExceeded", "Preempting"}, event.Reason)
		return event.Source == "kubelet" && (ends || isRejection(event.Reason) && wire.Finished(pod))
	})
	withNode := slices.ContainsFunc(runs, func(r run) bool { return r.diedWithNode(e) })
	if !ok || endedFirst(runs, e, event.First) || withNode && !isRejection(event.Reason) {
		return Verdict{}, false
	}
	ended := wire.Finished(pod) || e.Gone
	stopped := slices.ContainsFunc(runs, run.stoppedByRuntime)
	if !ended && !stopped && lastRestarted(pod, e).exit != nil { // the pod goes on
		return Verdict{}, false
	}
	v, ok := kubeletSays(pod, e, runs, event.Reason, event.Message)
	if !ok || v.withNode || v.Retryable != api.RetryableTrue {
		return v, ok
	}
	// A probe or a deletion would have the runtime stop it too. The agent's word that the node ran short outweighs a probe.
	unexplained := func(r run) bool { return r.stoppedByRuntime() && (!r.kubeletMayStop() || len(e.Shares) > 0) }
	deleted := pod.DeletionTimestamp != nil && !e.DeletedLate
	switch {
	case !deleted && slices.ContainsFunc(runs, unexplained):
		return v, true
	case !ended || deleted || slices.ContainsFunc(runs, func(r run) bool { _, probed := r.failedProbe(e); return probed }):
		return Verdict{}, false
	}
	v.add("Only an Event says so.")
	v.setFault(api.FaultUnknown)
	v.Culprit = nil
	return v, true
}

// kubeletSays judges a reason and a message of the kubelet's.
func kubeletSays(pod *corev1.Pod, e Evidence, runs []run, reason, message string) (Verdict, bool) {
	refusal, refused := strings.CutPrefix(message, "Pod was rejected: ")
	switch {
	case reason == string(api.NodeKernelPanic): // Epitaph's own
		return Verdict{}, false
	case refused || isRejection(reason) || strings.HasPrefix(message, "The node had condition"): // its reason can be "Evicted"
		return rejected(pod, e, runs, reason, refusal), true
	case reason == "Evicted":
		if v, ok := storageLimit(message, e); ok {
			return v, true
		}
		if v, ok := nodePressure(pod, message, e); ok {
			return v, true
		}
	case reason == "DeadlineExceeded" && pod.Spec.ActiveDeadlineSeconds != nil && pod.Status.StartTime != nil:
		return pastDeadline("kubelet", "The pod", pod.Status.StartTime.Time, *pod.Spec.ActiveDeadlineSeconds, runs), true
	case reason == "Preempting":
		return newVerdict(api.Preempted, "kubelet", "Preempted by the kubelet, to make room for a critical pod."), true
	case reason == "Terminated" && strings.Contains(message, "node shutdown"):
		return newVerdict(api.NodeShutdown, "kubelet", "Stopped because node %s was shutting down.", pod.Spec.NodeName), true
	}
	return newVerdict(api.Unknown, "unknown", "Ended for a reason that Epitaph does not know (%s: %s).", reason, quote(message)), true
}

// disruptedByKubelet reads the condition that is all that a shutdown leaves on a pod that exits 0.
func disruptedByKubelet(pod *corev1.Pod) (reason, message string) {
	c := podstate.Condition(pod, corev1.DisruptionTarget)
	switch {
	case c.Status != corev1.ConditionTrue || c.Reason != corev1.PodReasonTerminationByKubelet:
		return "", ""
	case lowOn.MatchString(c.Message):
		return "Evicted", c.Message
	case strings.Contains(c.Message, "critical pod"):
		return "Preempting", c.Message
	}
	return "Terminated", c.Message
}

func quote(message string) string { return text.Clean(strings.TrimRight(message, ". "), 400) }

// pastDeadline points out the container that kept a finished pod alive.
func pastDeadline(caller, whose string, began time.Time, seconds int64, runs []run) Verdict {
	limit := time.Duration(seconds) * time.Second
	v := newVerdict(api.DeadlineExceeded, caller, "%s ran past its activeDeadlineSeconds of %d.", whose, seconds)
	early := func(r run) bool { return !r.init && r.finished().Before(began.Add(limit)) && !r.restarts() }
	done := slices.IndexFunc(runs, early)
	late := slices.IndexFunc(runs, func(r run) bool { return !r.init && r.id != "" && !early(r) })
	if done >= 0 && late >= 0 {
		v.add(`Container "%s" had exited with code %d, %s before the deadline, but container "%s" kept the pod alive; a native sidecar would not.`,
			runs[done].spec.Name, runs[done].code(), duration(began.Add(limit).Sub(runs[done].finished())), runs[late].spec.Name)
	}
	return v
}
