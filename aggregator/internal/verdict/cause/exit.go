package cause

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// How a container ends without a signal, as far as is known.
type (
	// Exit is the program's choice. Ran is known only where the kernel saw it.
	Exit struct {
		detail
		Code int32
		Ran  *time.Duration
	}
	// CleanExitLoop is an exit with code 0 that the kubelet answers with a back-off.
	CleanExitLoop struct {
		detail
		Ran, BackOff time.Duration
	}
	// HiddenCrash is a success in which a process crashed, as in a pipeline without pipefail.
	HiddenCrash struct {
		detail
		Process *epitaphv1.Process
		Signal  evidence.Signal
	}
	// Doubtful is an end that may not have been the program's choice.
	Doubtful struct {
		detail
		Doubt Doubt
		Code  int32
		// Reason is the status's, for OddReason.
		Reason string
	}
)

// Doubt is what keeps an end from being known.
type Doubt int

// The doubts.
const (
	MayBeSignal Doubt = iota
	MayBePreStop
	MayBeSandbox
	MayBeOOM
	CodeMadeUp
	OddReason
)

func doubtful(d Doubtful) *Cause { return &Cause{Code: api.Unknown, Caller: unknown, Detail: d} }

// chosen is for an exit code that the program chose.
func chosen(r evidence.Run, d Detail) *Cause {
	switch {
	case r.Code() != 0:
		return &Cause{Code: api.ApplicationError, Caller: application, Detail: d}
	case r.BackOff() > 0:
		loop := CleanExitLoop{Ran: r.Length(), BackOff: r.BackOff()}
		return &Cause{Code: api.Completed, Caller: application, Detail: loop, Basis: podstate.Basis{podstate.BasisBackOff}}
	}
	return &Cause{Code: api.Completed, Caller: application, Detail: d, Routine: true}
}

func exited(r evidence.Run) *Cause {
	switch {
	case r.Exit == nil:
		return nil
	case r.KubeletMayStop() && r.HasPreStop() && r.Code() != 0:
		return doubtful(Doubtful{Doubt: MayBePreStop, Code: r.Code()})
	}
	return chosen(r, Exit{Code: r.Code(), Ran: new(r.Length())})
}

// byStatus decides little. A status shows the same 137 for a kill and for `exit 137`, and the same code for a program
// that failed and for one that was asked to stop.
func byStatus(r evidence.Run) *Cause {
	code, reason := r.Ended.ExitCode, r.Ended.Reason
	switch {
	case r.StatusLost():
		return doubtful(Doubtful{Doubt: CodeMadeUp, Code: code})
	case reason == "OOMKilled":
		return doubtful(Doubtful{Doubt: MayBeOOM, Code: code})
	case reason != "Error" && reason != "Completed" && reason != "":
		return doubtful(Doubtful{Doubt: OddReason, Reason: reason})
	case code == 128 && r.Pod.Spec.RuntimeClassName != nil:
		return doubtful(Doubtful{Doubt: MayBeSandbox, Code: code})
	case code > 128 || code < 0 || code != 0 && r.KubeletMayStop():
		return doubtful(Doubtful{Doubt: MayBeSignal, Code: code})
	}
	return chosen(r, Exit{Code: code})
}

// hiddenCrash makes a record of a pod that has succeeded, or returns nil.
func hiddenCrash(p *evidence.Pod) *Cause {
	i := slices.IndexFunc(p.Runs, func(r evidence.Run) bool { return r.Exit.GetChildCrash() != nil && !r.Sidecar() })
	if i < 0 {
		return nil
	}
	r := p.Runs[i]
	child := r.Exit.GetChildCrash()
	c := &Cause{
		Code: api.Completed, Caller: application, Detail: HiddenCrash{Process: child.GetProcess(), Signal: evidence.Signal(child.GetSignal())},
		Recorded: &epitaphv1.Facts{Bystander: r.ChildCrash()},
	}
	return c.of(r)
}
