package fact

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Why a container was slow to answer, or to stop.
type (
	// KilledAfterGrace is a container that did not exit when it was asked to. It has no name where the cause is about it.
	KilledAfterGrace struct {
		detail
		Container string
		Signal    evidence.Signal
		Waited    time.Duration
	}
	// NoHandler says that the kernel dropped the signal to stop.
	NoHandler struct {
		detail
		Process *epitaphv1.Process
		Signal  evidence.Signal
	}
	// SlowPreStop is a hook that used up the grace period.
	SlowPreStop struct {
		detail
		Grace time.Duration
	}
	// Throttling is what a CPU limit did to a container whose probe timed out.
	Throttling struct {
		detail
		Limit   string
		Percent int64
	}
)

// killedRun returns the first run that had to be killed, after whatever the cause is had asked it to stop.
func killedRun(p *evidence.Pod, c *cause.Cause) (evidence.Run, bool) {
	if c.Code == api.ProbeFailed {
		return c.Run, c.Run.KilledAfterGrace()
	}
	i := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return r.KilledAfterGrace() && !r.Sidecar() })
	if i < 0 || !c.Outside || c.Stage != podstate.Ended {
		return evidence.Run{}, false
	}
	return p.Runs[i], true
}

func killedAfterGrace(p *evidence.Pod, c *cause.Cause) *Fact {
	r, ok := killedRun(p, c)
	if !ok {
		return nil
	}
	waited := r.Stop().GetBeforeExit().AsDuration() - r.Exit.GetFatalSignal().GetBeforeExit().AsDuration()
	killed := KilledAfterGrace{Signal: evidence.Signal(r.Stop().GetNumber()), Waited: waited}
	if c.Outside {
		killed.Container = r.Spec.Name
	}
	return &Fact{Detail: killed}
}

// slowStop says why a run had to be killed. It only adds to the advice, since something else began the end.
func slowStop(p *evidence.Pod, c *cause.Cause) *Fact {
	r, ok := killedRun(p, c)
	switch {
	case ok && r.Stop().GetIgnored():
		signal := evidence.Signal(r.Stop().GetNumber())
		return &Fact{
			Detail: NoHandler{Process: r.Exit.GetProcess(), Signal: signal}, Strength: Standing,
			Recorded: &epitaphv1.Facts{UnhandledSignal: signal.String()},
		}
	case ok && hookUsedGrace(r):
		return &Fact{Detail: SlowPreStop{Grace: r.Grace()}, Strength: Standing, Recorded: &epitaphv1.Facts{PreStopSeconds: int64(r.Grace().Seconds())}}
	}
	return nil
}

// hookUsedGrace holds where the signal to stop came only at the end of the grace period. The kubelet then waits 2 s more.
func hookUsedGrace(r evidence.Run) bool {
	killing, ok := r.Killing()
	signalled := r.Finished().Add(-r.Stop().GetBeforeExit().AsDuration())
	const rounding = 2 * time.Second // both times are in whole seconds
	return ok && r.HasPreStop() && r.Ended != nil && r.Grace() > 2*rounding && signalled.Sub(killing.Last) >= r.Grace()-rounding
}

func throttling(_ *evidence.Pod, c *cause.Cause) *Fact {
	const often, measuredOver = 25, 2 * time.Minute
	check, _ := c.Detail.(cause.FailedCheck)
	percent := c.Run.Exit.GetFacts().GetThrottling().GetPercent()
	if check.Failure != evidence.ProbeTimedOut || percent < often || c.Run.Spec.Resources.Limits.Cpu().IsZero() {
		return nil
	}
	limit := c.Run.Spec.Resources.Limits.Cpu()
	return &Fact{
		Detail: Throttling{Limit: limit.String(), Percent: percent}, Strength: Fair, Age: measuredOver,
		Recorded: &epitaphv1.Facts{Throttling: &epitaphv1.Throttling{Percent: percent, LimitMillicores: limit.MilliValue()}},
	}
}
