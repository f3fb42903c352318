package verdict

import (
	"fmt"
	"maps"
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// besideWithin is how soon after another process's or container's end a failure may be its consequence.
const besideWithin = 30 * time.Second

// addFacts adds what stood behind a failure. Each later step's advice is more to the point, and replaces the earlier one's.
func (r run) addFacts(v *Verdict, e Evidence) {
	switch v.Code {
	case api.ContainerOOM, api.PodOOM:
		r.addMemory(v)
	case api.ApplicationError, api.Crashed, api.ProbeFailed, api.Unknown:
		if r.code() == 0 && v.Code != api.ProbeFailed {
			return
		}
		r.addCrash(v)
		r.addOtherContainer(v, e)
		r.addLimitHit(v)
		r.addNodeFault(v)
	default:
	}
}

func before(milliseconds int64) string {
	return duration(time.Duration(milliseconds)*time.Millisecond) + " before"
}

// addCrash tells of a child's crash that the exit code hides, and of where a crash happened.
func (r run) addCrash(v *Verdict) {
	child := r.exit.GetChildCrash()
	switch {
	case v.Code == api.Crashed:
	case child != nil && child.GetBeforeExit().AsDuration() <= besideWithin && r.exit.GetFatalSignal() == nil:
		r.noteChildCrash(v)
		v.add("Its %s had crashed with %s, %s.", process(child.GetProcess()), v.Facts.Bystander.End, before(v.Facts.Bystander.MillisecondsBefore))
		v.advise("Start with the crash of %s. The exit code may only follow from it.", process(child.GetProcess()))
	default:
		r.addChildOOM(v)
		return
	}
	r.addCrashSite(v)
}

// addChildOOM is for one that came too early to be the verdict itself.
func (r run) addChildOOM(v *Verdict) {
	child := r.exit.GetChildOom()
	ago := child.GetBeforeExit().AsDuration()
	if child == nil || ago > besideWithin {
		return
	}
	v.Facts.Bystander = &api.Bystander{
		Container: r.spec.Name, Process: child.GetProcess().GetName(), End: api.EndOOM, MillisecondsBefore: ago.Milliseconds(),
	}
	v.add("The kernel had killed its %s for lack of memory, %s.", process(child.GetProcess()), before(ago.Milliseconds()))
	v.advise("Start with the memory of %s. The exit may only follow from its loss.", process(child.GetProcess()))
}

func (r run) noteChildCrash(v *Verdict) {
	child := r.exit.GetChildCrash()
	v.Facts.Bystander = &api.Bystander{
		Container:          r.spec.Name,
		Process:            child.GetProcess().GetName(),
		End:                signalName(child.GetSignal()),
		MillisecondsBefore: child.GetBeforeExit().AsDuration().Milliseconds(),
	}
}

func (r run) addCrashSite(v *Verdict) {
	site := r.exit.GetFacts().GetCrash()
	if site == nil {
		return
	}
	v.Facts.Crash = &api.CrashSite{File: site.GetFile(), Offset: site.GetOffset(), Symbol: site.GetSymbol()}
	place := fmt.Sprintf("%s+%#x", site.GetFile(), site.GetOffset())
	if site.GetSymbol() != "" {
		place += ", in " + site.GetSymbol()
	}
	v.add("The crash was at %s.", place)
}

// addHiddenCrash makes a record of a success in which a process crashed, as in a pipeline without pipefail.
func (v *Verdict) addHiddenCrash(runs []run) {
	i := slices.IndexFunc(runs, func(r run) bool { return r.exit.GetChildCrash() != nil && !r.sidecar() })
	if i < 0 {
		return
	}
	r := runs[i]
	*v = r.verdict(api.Completed, "application", "exited with code 0, but its %s had crashed with %s.",
		process(r.exit.GetChildCrash().GetProcess()), signalName(r.exit.GetChildCrash().GetSignal()))
	v.Routine = false
	r.noteChildCrash(v)
	r.addCrashSite(v)
	v.advise("Check that its output is whole. In a shell, `set -eo pipefail` makes such a crash fail the pod.")
}

// addOtherContainer tells of a sidecar that crashed or ran out of memory first.
func (r run) addOtherContainer(v *Verdict, e Evidence) {
	if v.Facts.Bystander != nil {
		return
	}
	for _, other := range r.otherRuns(e) {
		end := other.violentEnd()
		ago, during := r.endedAfter(other, e)
		if end == "" || !during || ago > besideWithin {
			continue
		}
		v.Facts.Bystander = &api.Bystander{Container: other.spec.Name, End: end, MillisecondsBefore: ago.Milliseconds()}
		what := "crashed with " + end
		if end == api.EndOOM {
			what = "been killed for lack of memory"
		}
		v.add(`Container "%s" had %s, %s before.`, other.spec.Name, what, duration(ago))
		v.advise(`Start with container "%s". This failure may only follow from its end.`, other.spec.Name)
		return
	}
}

// otherRuns are those of the pod's other containers. An ended pod's status can lack a sidecar's earlier run, which the agent
// has then named.
func (r run) otherRuns(e Evidence) (others []run) {
	for _, present := range lastRuns(r.pod, e) {
		if present.spec.Name == r.spec.Name {
			continue
		}
		others = append(others, present, present.previous(e))
		for _, id := range slices.Sorted(maps.Keys(e.Exits)) {
			if e.Exits[id].GetContainer() == present.spec.Name {
				others = append(others, present.with(id, nil, e))
			}
		}
	}
	return others
}

// endedAfter returns how long this run outlived another, and whether that one ended during it.
func (r run) endedAfter(other run, e Evidence) (ago time.Duration, during bool) {
	var lifetime time.Duration
	switch {
	case r.exit != nil && other.exit != nil:
		ago = e.ExitTimes[r.id].Sub(e.ExitTimes[other.id])
		lifetime = r.exit.GetLifetime().AsDuration()
	case r.ended != nil && other.ended != nil:
		ago = r.finished().Sub(other.finished())
		lifetime = r.finished().Sub(r.ended.StartedAt.Time)
	}
	return ago, ago > 0 && ago <= lifetime
}

// violentEnd is a Bystander's End, or empty.
func (r run) violentEnd() string {
	fatal := r.exit.GetFatalSignal()
	switch {
	case !r.over() || r.code() == 0 || r.stop() != nil:
		return ""
	case fatal.GetOomKill() != nil, recent(r.exit.GetChildOom()) != nil, r.exit == nil && r.ended.Reason == "OOMKilled":
		return api.EndOOM
	case isCrash(fatal.GetNumber()):
		return signalName(fatal.GetNumber())
	case isCrash(recent(r.exit.GetChildDeath()).GetSignal()):
		return signalName(r.exit.GetChildDeath().GetSignal())
	}
	return ""
}
