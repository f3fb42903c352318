package verdict

import (
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// peerEnd returns what may tie a death to others. It is nil for an end that is routine, or that nothing dates or explains.
func peerEnd(p *evidence.Pod, d decision.Decision) *evidence.End {
	c := d.Cause
	death, withNode := c.NodeDeath()
	switch {
	case d.Routine || c.Code == api.Completed:
		return nil
	case withNode && !death.Time().IsZero():
		return &evidence.End{Began: death.Time(), WithNode: true}
	case c.Outside:
		return stoppedEnd(p, c)
	case c.Run.Exit == nil:
		return nil
	}
	r := c.Run
	over := exitTime(r)
	end := &evidence.End{Started: over.Add(-r.Length()), Began: over.Add(-signalAge(r)), Over: over}
	gaveUp := aborted(r, d)
	if p.Tie == nil && d.Lead != nil && d.Lead.Strength >= fact.Fair && (!gaveUp || d.Lead.Blames != "") { // the kernel has seen why
		end.Began = over.Add(-max(signalAge(r), d.Lead.Age))
		return end
	}
	end.ByItself = c.Code == api.ApplicationError
	logged, errorAge := freshError(p, r)
	end.Began = over.Add(-max(signalAge(r), errorAge))
	if end.ByItself || gaveUp {
		addLosses(end, r, logged, errorAge)
	}
	return end
}

// aborted holds where the program, or a worker under its launcher, has ended as one does after an error on a connection.
func aborted(r evidence.Run, d decision.Decision) bool {
	if crash, ok := d.Cause.Detail.(cause.Crash); ok {
		return crash.Signal.Is(unix.SIGABRT)
	}
	_, brokenPipe := d.Cause.Detail.(cause.BrokenPipe)
	return brokenPipe || d.Cause.Code == api.ApplicationError && evidence.Signal(r.Exit.GetChildCrash().GetSignal()).Is(unix.SIGABRT)
}

// stoppedEnd is that of a pod which Kubernetes stops.
func stoppedEnd(p *evidence.Pod, c *cause.Cause) *evidence.End {
	end := &evidence.End{Began: p.Now}
	if c.Stage == podstate.Ended {
		end.Over = p.End()
		end.Began = end.Over
	}
	for _, r := range p.Runs {
		if stopped := exitTime(r).Add(-signalAge(r)); r.StoppedByRuntime() && stopped.Before(end.Began) {
			end.Began = stopped
		}
	}
	return end
}

func exitTime(r evidence.Run) time.Time { return r.Pod.ExitTimes[r.ID].Add(r.Pod.ClockLag) }

// signalAge is how long before a run's exit the first of the signals came that led to it.
func signalAge(r evidence.Run) time.Duration {
	return max(
		r.Exit.GetFatalSignal().GetBeforeExit().AsDuration(),
		r.Stop().GetBeforeExit().AsDuration(),
		r.Exit.GetChildDeath().GetBeforeExit().AsDuration(),
	)
}

// freshError is empty unless the log names an error in the run's last minute.
func freshError(p *evidence.Pod, r evidence.Run) (class string, age time.Duration) {
	logged := p.LogTails[r.ID].GetError()
	age = time.Duration(logged.GetMillisecondsBefore()) * time.Millisecond
	if age > time.Minute || logged.GetClass() == api.ClassOther || logged.GetClass() == api.ClassNoOutput {
		return "", 0
	}
	return logged.GetClass(), age
}

// ofLostPeer are the classes of error that a peer's death causes.
var ofLostPeer = []string{api.ClassConnectionLost, api.ClassConnectionRefused, api.ClassUnreachable, api.ClassTimeout, api.ClassNameNotResolved}

// addLosses lets a log rule a loss out, and never in: by an error of another class, or by an exception that came before the loss.
func addLosses(end *evidence.End, r evidence.Run, logged string, errorAge time.Duration) {
	for _, peer := range r.Exit.GetLostPeers() {
		address, err := netip.ParseAddr(peer.GetAddress())
		age := time.Duration(peer.GetMillisecondsBefore()) * time.Millisecond
		explains := logged == "" || slices.Contains(ofLostPeer, logged) || logged == api.ClassUnhandledException && age >= errorAge
		if err == nil && explains {
			end.Losses = append(end.Losses, evidence.Loss{
				Address: address, At: end.Over.Add(-age), Age: age, Outgoing: peer.GetOutgoing(), Silent: peer.GetSilent(),
			})
		}
	}
	slices.SortStableFunc(end.Losses, func(a, b evidence.Loss) int { return a.At.Compare(b.At) })
	end.OwnError = len(end.Losses) == 0 && len(r.Exit.GetLostPeers()) > 0
}
