package cause

import (
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What a signal does to a container.
type (
	// Stop is a signal that asked it to end.
	Stop struct {
		detail
		Signal   evidence.Signal
		Sender   evidence.Sender
		Took     time.Duration
		ExitCode int32
	}
	// Crash is a fault or an abort. Address is zero where there is none.
	Crash struct {
		detail
		Death
		Address uint64
	}
	// BrokenPipe is a SIGPIPE from the process's own write.
	BrokenPipe struct {
		detail
		Death
	}
	// OwnLimit is the signal of a timer or a limit that the process had set.
	OwnLimit struct {
		detail
		Death
	}
	// Kill is any other fatal signal.
	Kill struct {
		detail
		Death
	}
	// CPUTimeKill is the kernel's, at the hard limit.
	CPUTimeKill struct {
		detail
		ExitCode int32
	}
)

// Death is that of a process, by a signal.
type Death struct {
	Process *epitaphv1.Process
	Signal  evidence.Signal
	Sender  evidence.Sender
	// Wrapper is nil where the process was the main one.
	Wrapper *Wrapper
}

// Wrapper is a main process that exited after its child's death.
type Wrapper struct {
	Process  *epitaphv1.Process
	ExitCode int32
}

func wrapperOf(r evidence.Run) *Wrapper { return &Wrapper{r.Exit.GetProcess(), r.Code()} }

func mainDeath(r evidence.Run) Death {
	return Death{Process: r.Exit.GetProcess(), Signal: r.Fatal(), Sender: evidence.SenderOf(r.Exit.GetFatalSignal())}
}

func childDeath(r evidence.Run, child *epitaphv1.ChildDeath) Death {
	return Death{Process: child.GetProcess(), Signal: evidence.Signal(child.GetSignal()), Sender: evidence.SenderOf(child), Wrapper: wrapperOf(r)}
}

// fatalDeath is the main process's, or else the one that it passed on. Its signal is zero where there is neither.
func fatalDeath(r evidence.Run) Death {
	if r.Exit.GetFatalSignal() != nil {
		return mainDeath(r)
	}
	return childDeath(r, evidence.PassedOn(r.Exit.GetChildDeath()))
}

// sentBy says what a signal from there means.
func sentBy(sender evidence.Sender, d Detail) *Cause {
	switch {
	case sender.Origin == epitaphv1.Origin_ORIGIN_KERNEL:
		return &Cause{Code: api.Unknown, Caller: kernel, Detail: d}
	case sender.Origin == epitaphv1.Origin_ORIGIN_CONTAINER, sender.Origin == epitaphv1.Origin_ORIGIN_POD:
		return &Cause{Code: api.ApplicationError, Caller: application, Detail: d}
	case sender.IsRuntime():
		return &Cause{Code: api.Unknown, Caller: runtime, Detail: d}
	case sender.Origin == epitaphv1.Origin_ORIGIN_OUTSIDE:
		return &Cause{Code: api.Killed, Caller: sender.Process.GetName(), Detail: d}
	}
	return &Cause{Code: api.Unknown, Caller: unknown, Detail: d}
}

func stopped(r evidence.Run) *Cause {
	signal := r.Stop()
	if signal == nil {
		return nil
	}
	stop := Stop{Signal: evidence.Signal(signal.GetNumber()), Sender: evidence.SenderOf(signal), Took: signal.GetBeforeExit().AsDuration(), ExitCode: r.Code()}
	if c := sentBy(stop.Sender, stop); c.Code != api.ApplicationError {
		return c
	}
	return chosen(r, stop) // one container may well ask another to finish
}

// memoryError finds the SIGBUS with which the kernel ends a process whose memory is corrupt. It is no crash of the program's.
func memoryError(r evidence.Run) *Cause {
	fault := r.Exit.GetFacts().GetNodeFault()
	death := fatalDeath(r)
	if !death.Signal.Is(unix.SIGBUS) || fault.GetCause() != string(kernellog.MachineCheck) || fault.GetTie() != api.TieProcess {
		return nil
	}
	return &Cause{Code: api.Crashed, Caller: kernel, Detail: Crash{Death: death, Address: r.Exit.GetFatalSignal().GetFaultAddress()}, Blames: api.FaultNode}
}

// outOfCPUTime explains a SIGKILL from the kernel that would otherwise have no reason.
func outOfCPUTime(r evidence.Run) *Cause {
	death := fatalDeath(r)
	byKernel := death.Signal.Is(unix.SIGKILL) && death.Sender.Origin == epitaphv1.Origin_ORIGIN_KERNEL
	if !byKernel || r.Exit.GetFacts().GetLimit().GetKind() != api.LimitCPUTime || evidence.PassedOn(r.Exit.GetChildOom()) != nil {
		return nil
	}
	return &Cause{Code: api.ApplicationError, Caller: kernel, Detail: CPUTimeKill{ExitCode: r.Code()}}
}

func signalled(r evidence.Run) *Cause {
	if r.Exit.GetFatalSignal() == nil {
		return nil
	}
	death := mainDeath(r)
	byKernel := death.Sender.Origin == epitaphv1.Origin_ORIGIN_KERNEL
	byItself := death.Sender.Origin == epitaphv1.Origin_ORIGIN_CONTAINER
	crash := Crash{Death: death, Address: r.Exit.GetFatalSignal().GetFaultAddress()}
	switch {
	case death.Signal.Is(unix.SIGPIPE) && byItself:
		return &Cause{Code: api.ApplicationError, Caller: application, Detail: BrokenPipe{Death: death}}
	case death.Signal.Is(unix.SIGALRM, unix.SIGVTALRM, unix.SIGXCPU, unix.SIGXFSZ) && byKernel:
		return &Cause{Code: api.ApplicationError, Caller: kernel, Detail: OwnLimit{Death: death}}
	case death.Signal.IsCrash() && byKernel:
		return &Cause{Code: api.Crashed, Caller: kernel, Detail: crash}
	case death.Signal.IsCrash() && byItself:
		return &Cause{Code: api.Crashed, Caller: application, Detail: crash}
	}
	return sentBy(death.Sender, Kill{Death: death})
}

func childKilled(r evidence.Run) *Cause {
	child := evidence.PassedOn(r.Exit.GetChildDeath())
	if child == nil {
		return nil
	}
	death := childDeath(r, child)
	// The agent notes each signal from outside the pod, and each SIGKILL from the kernel. So one without a sender is neither.
	fromPod := death.Sender.Origin == epitaphv1.Origin_ORIGIN_UNSPECIFIED
	switch {
	case death.Signal.IsCrash() && death.Sender.Origin != epitaphv1.Origin_ORIGIN_OUTSIDE:
		return &Cause{Code: api.Crashed, Caller: application, Detail: Crash{Death: death}}
	case fromPod && death.Signal.Is(unix.SIGPIPE):
		return &Cause{Code: api.ApplicationError, Caller: application, Detail: BrokenPipe{Death: death}}
	case fromPod:
		return &Cause{Code: api.ApplicationError, Caller: application, Detail: Kill{Death: death}}
	}
	return sentBy(death.Sender, Kill{Death: death})
}
