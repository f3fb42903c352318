package verdict

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
)

// addNeverRan says what a pod was waiting for when Kubernetes ended it.
func (v *Verdict) addNeverRan(pod *corev1.Pod, e Evidence, runs []run) {
	if v.withNode || v.Code == api.AdmissionRejected {
		return
	}
	started := func(container string) bool {
		return slices.ContainsFunc(runs, func(r run) bool {
			ran := r.id != "" || r.status.ContainerID != "" || r.status.RestartCount > 0
			return ran && (container == "" || container == r.spec.Name)
		})
	}
	var events []obstacle.Event
	for _, event := range e.Events {
		events = append(events, obstacle.Event{Reason: event.Reason, Message: event.Message, Count: event.Count, Last: event.Last})
	}
	found := obstacle.Find(pod, cmp.Or(obstacle.InStatus(pod), e.Obstacle), events, endOf(pod, e), started)
	if found == nil {
		return
	}
	v.basis = append(v.basis, "obstacle")
	if !started("") {
		v.add("It never ran.")
	}
	blamed := v.addObstacle(found)
	if v.Code == api.DeadlineExceeded {
		v.setFault(blamed)
	}
}

// addObstacle returns whose fault that was.
func (v *Verdict) addObstacle(found *api.Obstacle) api.Fault {
	explained := obstacle.Explain(found)
	v.Facts.Obstacle = found
	v.add("%s", explained.Sentence)
	v.advise("%s", explained.Advice)
	return explained.Fault
}
