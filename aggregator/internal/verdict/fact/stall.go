package fact

import (
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What a container was doing when a deadline or a probe stopped it.
type (
	// StillInit is an init container that had not finished.
	StillInit struct {
		detail
		Container string
	}
	// Activity has no container's name where the cause is about it. KeptWriting says that an idle one was not silent too.
	Activity struct {
		detail
		Activity    *epitaphv1.Activity
		Container   string
		KeptWriting bool
	}
	// Shutdown is what a container did in a grace period that it outlasted.
	Shutdown struct {
		detail
		Activity *epitaphv1.Activity
	}
	// WrongPort is a probe that was refused while the container listened elsewhere. Loopback says that only the address was wrong.
	WrongPort struct {
		detail
		Probed    uint16
		Listening []netip.AddrPort
		Loopback  bool
	}
)

// runAtDeadline returns the first that a deadline stopped. It is empty where that one only kept a finished pod alive.
func runAtDeadline(p *evidence.Pod, c *cause.Cause) evidence.Run {
	deadline, ok := c.Detail.(cause.Deadline)
	i := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return r.StoppedByRuntime() && !r.Sidecar() })
	if !ok || deadline.Holdout != nil || i < 0 {
		return evidence.Run{}
	}
	return p.Runs[i]
}

func stillInit(p *evidence.Pod, c *cause.Cause) *Fact {
	r := runAtDeadline(p, c)
	if !r.Init {
		return nil
	}
	return &Fact{Detail: StillInit{Container: r.Spec.Name}, Strength: Fair}
}

func isKnown(a *epitaphv1.Activity) bool {
	return slices.Contains([]string{api.ActivityIdle, api.ActivityBusy, api.ActivityThrashing}, a.GetState())
}

// activity gives advice only for a deadline or a stall. A server that fails its probe may well be idle, or busy, for other reasons.
func activity(p *evidence.Pod, c *cause.Cause) *Fact {
	r := runAtDeadline(p, c)
	check, _ := c.Detail.(cause.FailedCheck)
	if check.Failure == evidence.ProbeTimedOut {
		r = c.Run
	}
	seen := proto.CloneOf(r.Exit.GetFacts().GetActivity())
	if !isKnown(seen) {
		return nil
	}
	found := Activity{Activity: seen}
	if silent, wrote := silenceBeforeStop(r); wrote {
		seen.SilentSeconds = int64(silent.Seconds())
		found.KeptWriting = seen.GetState() == api.ActivityIdle && seen.GetSilentSeconds() < seen.GetSeconds()/2
	}
	if c.Outside {
		found.Container = r.Spec.Name
	}
	f := &Fact{Detail: found, Recorded: &epitaphv1.Facts{Activity: seen}}
	if c.Outside && !found.KeptWriting || seen.GetState() == api.ActivityThrashing || seen.GetUninterruptible() {
		f.Strength = Stated
	}
	return f
}

// shutdown leaves out a container that never got the signal, or got it too late.
func shutdown(p *evidence.Pod, c *cause.Cause) *Fact {
	r, killed := killedRun(p, c)
	seen := r.Exit.GetFacts().GetShutdown()
	if !killed || !isKnown(seen) || r.Stop().GetIgnored() || hookUsedGrace(r) {
		return nil
	}
	return &Fact{Detail: Shutdown{Activity: seen}, Strength: Standing, Recorded: &epitaphv1.Facts{Shutdown: seen}}
}

// silenceBeforeStop is how long before the signal to stop a run had last written, if its last words show that.
func silenceBeforeStop(r evidence.Run) (silent time.Duration, known bool) {
	for _, before := range slices.Backward(r.Pod.LogTails[r.ID].GetMillisecondsBefore()) {
		if silent := milliseconds(before) - r.Stop().GetBeforeExit().AsDuration(); silent >= 0 {
			return silent, true
		}
	}
	return 0, false
}

func wrongPort(_ *evidence.Pod, c *cause.Cause) *Fact {
	listening := c.Run.Exit.GetFacts().GetListening()
	found := WrongPort{Probed: evidence.RefusedPort(c.Output)}
	for _, text := range listening {
		address, err := netip.ParseAddrPort(text)
		switch {
		case err != nil:
			return nil
		case address.Port() != found.Probed:
		case address.Addr().IsLoopback():
			found.Loopback = true
		default: // it has opened the port since
			return nil
		}
		found.Listening = append(found.Listening, address)
	}
	perhapsMore := len(listening) >= wire.MaxListeners
	if c.Code != api.ProbeFailed || found.Probed == 0 || found.Listening == nil || perhapsMore {
		return nil
	}
	return &Fact{Detail: found, Strength: Stated, Recorded: &epitaphv1.Facts{Listening: listening}}
}
