package fact

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// followsWithin is how soon after another process's or container's end a failure may be its consequence.
	followsWithin = 30 * time.Second
	// probeFollowsWithin allows for the failures in a row that a probe needs.
	probeFollowsWithin = 2 * time.Minute
)

// What crashed, or ran out of memory, before the end.
type (
	// CrashSite is where the crash happened that is the cause.
	CrashSite struct {
		detail
		Site *epitaphv1.CrashSite
	}
	// Bystander is another process or container of the pod.
	Bystander struct {
		detail
		*epitaphv1.Bystander
		// Child says that it was a process of the container itself, which has no name where the cause is about it.
		Child       bool
		InContainer string
		// Site may be nil.
		Site *epitaphv1.CrashSite
	}
)

// Crashed is false for an OOM kill.
func (b Bystander) Crashed() bool { return b.GetEnd() != api.EndOOM }

// isCrash holds for a cause that is a crash itself.
func isCrash(c *cause.Cause) bool {
	_, hidden := c.Detail.(cause.HiddenCrash)
	return hidden || c.Code == api.Crashed
}

func crashSite(_ *evidence.Pod, c *cause.Cause) *Fact {
	site := c.Run.Exit.GetFacts().GetCrash()
	if site == nil || !isCrash(c) {
		return nil
	}
	return &Fact{Detail: CrashSite{Site: site}, Recorded: &epitaphv1.Facts{Crash: site}}
}

// bystander finds one, since a record has room for one: a child's crash, a child's OOM kill, or another container's end.
func bystander(p *evidence.Pod, c *cause.Cause) *Fact {
	var crash *Fact
	for _, r := range c.Runs(p) {
		crash = cmp.Or(crash, childCrash(r, c))
	}
	if !failed(c) || crash != nil && crash.Strength != Weak {
		return crash
	}
	return cmp.Or(childOOM(c), otherContainer(p, c.Run), crash)
}

func ofBystander(b Bystander, strength Strength) *Fact {
	return &Fact{
		Detail: b, Strength: strength, Age: milliseconds(b.GetMillisecondsBefore()),
		Recorded: &epitaphv1.Facts{Bystander: b.Bystander, Crash: b.Site},
	}
}

// childCrash tells of a crash that the container outlived, however that then ended. Its time counts up to the signal to stop,
// since a wrapper that waits in vain also sits out its grace period.
func childCrash(r evidence.Run, c *cause.Cause) *Fact {
	crash := Bystander{Bystander: r.ChildCrash(), Child: true}
	if crash.Bystander == nil || isCrash(c) || c.Code == api.Completed || c.Routine || c.Outside && r.Sidecar() {
		return nil
	}
	if !r.Fatal().IsCrash() { // or the site is that of the main process
		crash.Site = r.Exit.GetFacts().GetCrash()
	}
	if c.Outside {
		crash.InContainer = r.Spec.Name
	}
	beforeStop := milliseconds(crash.GetMillisecondsBefore()) - r.Stop().GetBeforeExit().AsDuration()
	stalled := c.Code == api.ProbeFailed || c.Code == api.DeadlineExceeded
	check, _ := c.Detail.(cause.FailedCheck)
	mayBeTheServer := check.Failure == evidence.ProbeRefused || c.Code == api.ProbeFailed && beforeStop <= probeFollowsWithin
	switch {
	case beforeStop < 0: // it is a part of the shutdown
		return ofBystander(crash, Weak)
	case failed(c) && beforeStop <= followsWithin, mayBeTheServer:
		return ofBystander(crash, Fair)
	case stalled || beforeStop <= followsWithin:
		return ofBystander(crash, Weak)
	}
	return nil
}

// childOOM is for one that came too early to be the cause itself.
func childOOM(c *cause.Cause) *Fact {
	child := c.Run.Exit.GetChildOom()
	ago := child.GetBeforeExit().AsDuration()
	if child == nil || ago > followsWithin || isCrash(c) {
		return nil
	}
	killed := &epitaphv1.Bystander{Container: c.Container, Process: child.GetProcess().GetName(), End: api.EndOOM, MillisecondsBefore: ago.Milliseconds()}
	return ofBystander(Bystander{Bystander: killed, Child: true}, Fair)
}

// otherContainer tells of a sidecar that crashed or ran out of memory first.
func otherContainer(p *evidence.Pod, r evidence.Run) *Fact {
	for _, other := range otherRuns(p, r) {
		end := violentEnd(other)
		if ago, during := outlived(r, other); end != "" && during && ago <= followsWithin {
			return ofBystander(Bystander{Bystander: &epitaphv1.Bystander{Container: other.Spec.Name, End: end, MillisecondsBefore: ago.Milliseconds()}}, Fair)
		}
	}
	return nil
}

// otherRuns are those of the pod's other containers. An ended pod's status can lack a sidecar's earlier run, which the agent
// has then named.
func otherRuns(p *evidence.Pod, r evidence.Run) (others []evidence.Run) {
	for _, present := range p.Runs {
		if present.Spec.Name == r.Spec.Name {
			continue
		}
		others = append(others, present, present.Previous())
		for _, id := range slices.Sorted(maps.Keys(p.Exits)) {
			if p.Exits[id].GetContainer() == present.Spec.Name {
				others = append(others, present.With(id, nil))
			}
		}
	}
	return others
}

// outlived returns how long a run outlived another, and whether that one ended during it.
func outlived(r, other evidence.Run) (ago time.Duration, during bool) {
	var lifetime time.Duration
	switch {
	case r.Exit != nil && other.Exit != nil:
		ago = r.Pod.ExitTimes[r.ID].Sub(r.Pod.ExitTimes[other.ID])
		lifetime = r.Length()
	case r.Ended != nil && other.Ended != nil:
		ago = r.Finished().Sub(other.Finished())
		lifetime = r.Finished().Sub(r.Ended.StartedAt.Time)
	}
	return ago, ago > 0 && ago <= lifetime
}

// violentEnd is a Bystander's End, or empty.
func violentEnd(r evidence.Run) string {
	passedOn := evidence.Signal(evidence.PassedOn(r.Exit.GetChildDeath()).GetSignal())
	switch {
	case !r.Over() || r.Code() == 0 || r.Stop() != nil:
		return ""
	case r.Exit.GetFatalSignal().GetOomKill() != nil, evidence.PassedOn(r.Exit.GetChildOom()) != nil, r.Exit == nil && r.Ended.Reason == "OOMKilled":
		return api.EndOOM
	case r.Fatal().IsCrash():
		return r.Fatal().String()
	case passedOn.IsCrash():
		return passedOn.String()
	}
	return ""
}
