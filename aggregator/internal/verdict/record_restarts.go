package verdict

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// maxCountedContainers bounds those whose restarts are counted when they have no verdict of their own.
const maxCountedContainers = 128

// isOnPrevious holds where a restart's verdict is on the run before this one, which the kernel may have seen end already.
func isOnPrevious(r evidence.Run, container, run string) bool {
	return r.Spec.Name == container && r.ID != run && r.Previous().ID == run
}

// countRestarts adds up those of all containers, for a verdict on one of them.
func countRestarts(p *evidence.Pod, c *cause.Cause) (count int32) {
	if c.Stage != podstate.Restarted {
		return 0
	}
	for _, r := range p.Runs {
		if !r.EndedInRestart() {
			r = r.Previous()
		}
		if r.Ended != nil {
			count += r.Number()
		}
	}
	return count
}

// restarts tells the store of every container's restarts, since only the pod's latest gets a verdict.
func (v Verdict) restarts(record *api.PodRecord, p *evidence.Pod) []api.Restarts {
	specs := slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
	var all []api.Restarts
	restarted := 0
	for _, spec := range specs[:min(len(specs), maxCountedContainers)] {
		found := api.Restarts{Container: spec.Name}
		if i := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return r.Spec.Name == spec.Name }); i >= 0 {
			found = v.restartsOf(record, p.Runs[i])
		}
		all = append(all, found)
		if found.Count > 0 {
			restarted = len(all)
		}
	}
	return all[:restarted]
}

func (v Verdict) restartsOf(record *api.PodRecord, r evidence.Run) api.Restarts {
	if !v.endedInRestart(r) {
		r = r.Previous()
	}
	found := api.Restarts{Container: r.Spec.Name}
	if r.Ended == nil || r.Number() == 0 {
		return found
	}
	found.Count = r.Number()
	found.Judged = r.Spec.Name == v.Container && v.Restart
	// A routine restart leaves no record, so restarts that the record has not seen may all have been routine.
	previous, _ := podstate.RestartVerdict(r.Pod.Pod)
	found.EarlierRoutine = previous.Routine
	if found.Judged {
		found.Latest = record.Tally()
		return found
	}
	own := decide(r.Pod, cause.OfRun(r, podstate.Restarted))
	found.Latest = api.Tally{
		Last: r.Ended.FinishedAt, ReasonCode: own.Cause.Code, Fault: own.Fault, Count: 1,
		RanSeconds: wholeSeconds(r.Length()), Requests: computeResources(r.Spec.Resources.Requests),
	}
	withNode := r.DiedWithNode() || r.EndLost() // that is one death of the whole pod
	judgedRoutine := found.EarlierRoutine && v.Time.Sub(r.Finished()) > time.Minute
	found.LatestRoutine = own.Routine || withNode || judgedRoutine || r.Ended.FinishedAt.IsZero()
	found.EarlierRoutine = found.EarlierRoutine || found.LatestRoutine
	return found
}

// endedInRestart reports whether a container's present run is over and is a restart, rather than a part of the pod's end.
func (v Verdict) endedInRestart(r evidence.Run) bool {
	switch {
	case r.Ended == nil || !r.Restarts():
		return false
	case !v.Restart:
		return r.Spec.Name != v.Container && r.Finished().Before(r.Pod.DeletedAt) && !r.StoppedByRuntime()
	case r.Spec.Name == v.Container:
		return !isOnPrevious(r, v.Container, v.Run)
	}
	return r.EndedInRestart()
}
