package verdict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// maxCountedContainers bounds those whose restarts are counted when they have no verdict of their own.
const maxCountedContainers = 128

// isOnPrevious holds where the verdict is on the run before this one, which the kernel may have seen end already.
func (v Verdict) isOnPrevious(r run, e Evidence) bool {
	return v.Stage == Restarted && r.spec.Name == v.Container && r.id != v.Run && r.previous(e).id == v.Run
}

// restarts tells the store of every container's restarts, since only the pod's latest gets a verdict.
func (v Verdict) restarts(record *api.PodRecord, pod *corev1.Pod, e Evidence) []api.Restarts {
	runs := lastRuns(pod, e)
	specs := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	var all []api.Restarts
	restarted := 0
	for _, spec := range specs[:min(len(specs), maxCountedContainers)] {
		found := api.Restarts{Container: spec.Name}
		if i := slices.IndexFunc(runs, func(r run) bool { return r.spec.Name == spec.Name }); i >= 0 {
			found = v.restartsOf(record, runs[i], e)
		}
		all = append(all, found)
		if found.Count > 0 {
			restarted = len(all)
		}
	}
	return all[:restarted]
}

func (v Verdict) restartsOf(record *api.PodRecord, r run, e Evidence) api.Restarts {
	if !v.endedInRestart(r, e) {
		r = r.previous(e)
	}
	found := api.Restarts{Container: r.spec.Name}
	if r.ended == nil || r.number() == 0 {
		return found
	}
	found.Count = r.number()
	found.Judged = r.spec.Name == v.Container && v.Stage == Restarted
	// A routine restart leaves no record, so restarts that the record has not seen may all have been routine.
	previous, _ := podstate.RestartVerdict(r.pod)
	found.EarlierRoutine = previous.Routine
	if found.Judged {
		found.Latest = record.Tally()
		return found
	}
	own := r.judge(e)
	found.Latest = api.Tally{
		Last: r.ended.FinishedAt, ReasonCode: own.Code, Fault: own.Fault, Count: 1,
		RanSeconds: wholeSeconds(r.length()), Requests: computeResources(r.spec.Resources.Requests),
	}
	_, backsOff := r.backOff()
	harmless := own.Code == api.PlannedRestart || own.Code == api.Completed && !backsOff
	withNode := r.diedWithNode(e) || r.statusLost() && r.exit == nil // that is one death of the whole pod
	judgedRoutine := found.EarlierRoutine && v.Time.Sub(r.finished()) > time.Minute
	found.LatestRoutine = harmless || withNode || judgedRoutine || r.ended.FinishedAt.IsZero()
	found.EarlierRoutine = found.EarlierRoutine || found.LatestRoutine
	return found
}

// endedInRestart reports whether a container's present run is over and is a restart, rather than a part of the pod's end.
func (v Verdict) endedInRestart(r run, e Evidence) bool {
	switch {
	case r.ended == nil || !r.restarts():
		return false
	case v.Stage != Restarted:
		return r.spec.Name != v.Container && r.finished().Before(e.DeletedAt) && !r.stoppedByRuntime()
	case r.spec.Name == v.Container:
		return !v.isOnPrevious(r, e)
	}
	return !r.sidecar() || r.pod.Spec.RestartPolicy == corev1.RestartPolicyAlways
}
