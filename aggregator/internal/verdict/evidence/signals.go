package evidence

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// passedOnWithin is how soon after a child's death its wrapper must exit for the one to explain the other.
	passedOnWithin = 5 * time.Second
	// graceSlack allows for a runtime that is late with its SIGKILL.
	graceSlack = 30 * time.Second
)

// Signal is a signal's number.
type Signal int32

// Is reports whether it is one of those.
func (s Signal) Is(signals ...syscall.Signal) bool {
	return slices.Contains(signals, syscall.Signal(s))
}

// IsCrash holds for the signals of a fault or an abort.
func (s Signal) IsCrash() bool {
	return s.Is(unix.SIGSEGV, unix.SIGABRT, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS)
}

func (s Signal) String() string {
	return cmp.Or(unix.SignalName(syscall.Signal(s)), fmt.Sprintf("signal %d", int32(s)))
}

// Sender is where a signal came from.
type Sender struct {
	Origin epitaphv1.Origin
	// Process is nil for the kernel, and where it was not seen.
	Process *epitaphv1.Process
}

// sent is a Signal or a ChildDeath of the agent's.
type sent interface {
	GetOrigin() epitaphv1.Origin
	GetSender() *epitaphv1.Process
}

// SenderOf takes a Signal or a ChildDeath, which may be nil.
func SenderOf(s sent) Sender { return Sender{s.GetOrigin(), s.GetSender()} }

// runtimes begin the names of the processes that send signals on Kubernetes' behalf.
var runtimes = []string{"runc", "crun", "youki", "runsc", "containerd", "crio", "conmon", "dockerd", "kubelet", "k3s", "nvidia-contain"}

// IsRuntime holds for those.
func (s Sender) IsRuntime() bool {
	name := s.Process.GetName()
	return s.Origin == epitaphv1.Origin_ORIGIN_OUTSIDE &&
		(name == "systemd" || slices.ContainsFunc(runtimes, func(runtime string) bool { return strings.HasPrefix(name, runtime) }))
}

// Fatal is the signal that ended the main process, or zero.
func (r Run) Fatal() Signal { return Signal(r.Exit.GetFatalSignal().GetNumber()) }

// Stop returns the signal that asked the run to end, or nil. A runtime sends whichever one the image names; from anyone
// else, SIGHUP and the like ask for something other than that.
func (r Run) Stop() *epitaphv1.Signal {
	stop := r.Exit.GetStopSignal()
	if stop == nil {
		return nil
	}
	byRuntime := SenderOf(stop).IsRuntime()
	// A deletion may give a longer grace period than the pod's own.
	recent := stop.GetBeforeExit().AsDuration() <= r.Grace()+graceSlack || byRuntime && r.Pod.DeletionTimestamp != nil
	if recent && (byRuntime || Signal(stop.GetNumber()).Is(unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)) {
		return stop
	}
	return nil
}

// StoppedByRuntime reports whether the kernel saw the runtime end it.
func (r Run) StoppedByRuntime() bool {
	return SenderOf(r.Stop()).IsRuntime() || SenderOf(r.Exit.GetFatalSignal()).IsRuntime()
}

// KilledAfterGrace reports whether it was asked to stop, and the runtime then had to kill it.
func (r Run) KilledAfterGrace() bool {
	return r.Stop() != nil && r.Fatal().Is(unix.SIGKILL) && SenderOf(r.Exit.GetFatalSignal()).IsRuntime()
}

// PassedOn returns a child's death if it came so shortly before its wrapper's exit that it explains that, and otherwise nil.
func PassedOn(child *epitaphv1.ChildDeath) *epitaphv1.ChildDeath {
	if child.GetBeforeExit().AsDuration() > passedOnWithin {
		return nil
	}
	return child
}

// SeenByAgent reports whether an agent has told of its end in any way.
func (r Run) SeenByAgent() bool {
	return r.Exit != nil || r.LoggedOOM() != nil || r.SandboxExit() != nil
}

// LoggedOOM returns the OOM kill that ended a run on a node without eBPF, or under gVisor. Both times are by the node's clock.
func (r Run) LoggedOOM() *OOM {
	var found *OOM
	for i, oom := range r.Pod.OOMs {
		if r.Ended == nil || r.Ended.ExitCode != 137 && !r.MayHaveLostKernel() || oom.GetSource() == "ebpf" && !r.MayHaveLostKernel() {
			continue
		}
		if oom.Time.Sub(r.Ended.FinishedAt.Time).Abs() > passedOnWithin {
			continue
		}
		// A kill that names only the pod fits the container that the runtime calls OOMKilled.
		named := oom.GetContainerId() == r.ID
		fitsPod := oom.GetContainerId() == "" && r.Ended.Reason == "OOMKilled"
		if !named && !fitsPod && !r.MayHaveLostKernel() {
			continue
		}
		moreExact := found == nil || named && found.GetContainerId() == ""
		if moreExact || oom.GetContainerId() == found.GetContainerId() && oom.Time.After(found.Time) {
			found = &r.Pod.OOMs[i]
		}
	}
	return found
}

// ChildCrash returns the last other process in the container that crashed, however long ago, or nil.
func (r Run) ChildCrash() *epitaphv1.Bystander {
	child := r.Exit.GetChildCrash()
	if child == nil {
		return nil
	}
	return &epitaphv1.Bystander{
		Container:          r.Spec.Name,
		Process:            child.GetProcess().GetName(),
		End:                Signal(child.GetSignal()).String(),
		MillisecondsBefore: child.GetBeforeExit().AsDuration().Milliseconds(),
	}
}
