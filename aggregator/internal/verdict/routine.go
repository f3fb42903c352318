package verdict

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

var plannedKill = regexp.MustCompile(`^(?:Container|Init container) \S+ (resize requires restart|definition changed)`)

// plannedRestart finds a kill that the pod's own spec asked for.
func (r run) plannedRestart(e Evidence) (Verdict, bool) {
	if r.restartedWithAll() {
		return r.verdict(api.PlannedRestart, "kubelet", "was restarted with all the pod's containers, by a rule RestartAllContainers."), true
	}
	killing, ok := e.latest(func(event Event) bool {
		gaveReason := plannedKill.MatchString(event.Message) || probeKill.MatchString(event.Message)
		return event.Reason == "Killing" && gaveReason && r.covers(event)
	})
	switch {
	case !ok || !plannedKill.MatchString(killing.Message) || !r.endedBy(killing):
		return Verdict{}, false
	case strings.Contains(killing.Message, " resize "):
		return r.verdict(api.PlannedRestart, "kubelet", "was restarted for an in-place resize, as its resizePolicy asks."), true
	}
	return r.verdict(api.PlannedRestart, "kubelet", "was restarted because its definition had changed, as for a new image."), true
}

// restartedWithAll holds for a run that the kubelet ended because another container's exit restarts the whole pod.
func (r run) restartedWithAll() bool {
	if r.ended != nil && r.ended.Reason == "RestartingAllContainers" { // it has an invented 137, no ID and no times
		return true
	}
	return r.stoppedByRuntime() && podstate.Condition(r.pod, corev1.AllContainersRestarting).Status == corev1.ConditionTrue
}

// rebootedAfterDrain holds for a run that a drain had to leave, and that was gone when its node came back.
func (r run) rebootedAfterDrain(node *corev1.Node) bool {
	if node == nil || !node.Spec.Unschedulable || !podstate.BelongsToNode(r.pod) {
		return false
	}
	cameBack := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.LastTransitionTime.After(r.finished())
	}
	askedToStop := r.stoppedByRuntime() || r.exit == nil && (r.code() == 143 || r.code() == 137) && r.ended.Reason == "Error"
	return r.statusLost() && r.exit == nil || askedToStop && slices.ContainsFunc(node.Status.Conditions, cameBack)
}

// excuseWithNode makes it routine that a pod which belongs to a node ends when that node is taken away.
func (v *Verdict) excuseWithNode(pod *corev1.Pod, node *corev1.Node) {
	leaving := node == nil || nodeInitiator(node) != ""
	removed := v.Code == api.EvictedByAPI || v.Code == api.Deleted
	withNode := v.Code == api.NodeLost || v.Code == api.NodeShutdown || removed && leaving
	if withNode && !v.Routine && podstate.BelongsToNode(pod) {
		v.add("It belongs to that node, so this is routine.")
		v.Routine = true
		v.Tentative = false
	}
}
