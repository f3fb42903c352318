package verdict

import (
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// addThrottling is for a probe that timed out while its container was often throttled.
func (r run) addThrottling(v *Verdict) {
	const often = 25
	percent := r.exit.GetFacts().GetThrottling().GetPercent()
	limit := r.spec.Resources.Limits.Cpu()
	if percent < often || limit.IsZero() {
		return
	}
	v.Facts.Throttling = &api.Throttling{Percent: percent, LimitMillicores: limit.MilliValue()}
	v.add("Its CPU limit of %s had throttled it in %d%% of its periods.", limit, percent)
	v.advise("Raise or remove the CPU limit of %s, or give the probe a longer timeoutSeconds.", limit)
}

// addKillAfterGrace is a detail of whatever sent the first signal.
func (v *Verdict) addKillAfterGrace(runs []run, e Evidence) {
	for _, r := range runs {
		if sentence := r.killedAfterGrace(); sentence != "" && !r.sidecar() {
			v.add(`Container "%s" %s`, r.spec.Name, sentence)
			r.addSlowStop(v, e)
			return
		}
	}
}

// addSlowStop says why a run had to be killed. It only extends the advice, since something else began the end.
func (r run) addSlowStop(v *Verdict, e Evidence) {
	stop := r.stop()
	switch {
	case r.killedAfterGrace() == "":
	case stop.GetIgnored():
		name := signalName(stop.GetNumber())
		v.Facts.UnhandledSignal = name
		v.add("Its main %s has no handler for %s, so the kernel dropped that.", process(r.exit.GetProcess()), name)
		v.alsoAdvice = "To stop cleanly, handle " + name + ", start the program with exec, or run it under an init such as tini."
	case r.hookUsedGrace(e):
		v.Facts.PreStopSeconds = int64(r.grace().Seconds())
		v.add("Its preStop hook had used up the grace period of %s.", duration(r.grace()))
		v.alsoAdvice = "To stop cleanly, shorten the preStop hook or raise terminationGracePeriodSeconds."
	}
}

// hookUsedGrace holds where the signal to stop came only at the end of the grace period. The kubelet then waits 2 s more.
func (r run) hookUsedGrace(e Evidence) bool {
	killing, ok := e.latest(func(event Event) bool { return event.Reason == "Killing" && r.covers(event) })
	signalled := r.finished().Add(-r.stop().GetBeforeExit().AsDuration())
	const rounding = 2 * time.Second // both times are in whole seconds
	return ok && r.hasPreStop() && r.ended != nil && r.grace() > 2*rounding && signalled.Sub(killing.Last) >= r.grace()-rounding
}
