package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// passedOnWithin is how soon after a child's death its wrapper must exit for the one to explain the other.
	passedOnWithin = 5 * time.Second
	// graceSlack allows for a runtime that is late with its SIGKILL.
	graceSlack = 30 * time.Second
)

func isOneOf(signal int32, signals ...syscall.Signal) bool {
	return slices.Contains(signals, syscall.Signal(signal))
}

func isCrash(signal int32) bool {
	return isOneOf(signal, unix.SIGSEGV, unix.SIGABRT, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS)
}

func signalName(signal int32) string {
	return cmp.Or(unix.SignalName(syscall.Signal(signal)), fmt.Sprintf("signal %d", signal))
}

func process(p *epitaphv1.Process) string {
	if p == nil {
		return "a process"
	}
	return `process "` + p.GetName() + `"`
}

// sent is a Signal or a ChildDeath.
type sent interface {
	GetOrigin() epitaphv1.Origin
	GetSender() *epitaphv1.Process
}

// runtimes begin the names of the processes that send signals on Kubernetes' behalf.
var runtimes = []string{"runc", "crun", "youki", "runsc", "containerd", "crio", "conmon", "dockerd", "kubelet", "k3s", "nvidia-contain"}

func byRuntime(s sent) bool {
	name := s.GetSender().GetName()
	return s.GetOrigin() == epitaphv1.Origin_ORIGIN_OUTSIDE &&
		(name == "systemd" || slices.ContainsFunc(runtimes, func(runtime string) bool { return strings.HasPrefix(name, runtime) }))
}

// sender returns what a signal from there means, and who sent it: for the by-caller annotation, and for a sentence.
func sender(s sent) (code api.ReasonCode, caller, phrase string) {
	switch origin, who := s.GetOrigin(), process(s.GetSender()); {
	case origin == epitaphv1.Origin_ORIGIN_KERNEL:
		return api.Unknown, "kernel", "the kernel"
	case origin == epitaphv1.Origin_ORIGIN_CONTAINER:
		return api.ApplicationError, "application", who + " in the container"
	case origin == epitaphv1.Origin_ORIGIN_POD:
		return api.ApplicationError, "application", who + " in another of the pod's containers"
	case byRuntime(s):
		return api.Unknown, "runtime", "the runtime, for no reason that Kubernetes shows"
	case origin == epitaphv1.Origin_ORIGIN_OUTSIDE:
		return api.Killed, s.GetSender().GetName(), fmt.Sprintf("%s (PID %d) on the node, outside Kubernetes' control",
			who, s.GetSender().GetPid())
	default:
		return api.Unknown, "unknown", "an unknown sender"
	}
}

// stop returns the signal that asked the run to end. A runtime sends whichever one the image names; from anyone else,
// SIGHUP and the like ask for something other than that.
func (r run) stop() *epitaphv1.Signal {
	stop := r.exit.GetStopSignal()
	// A deletion may give a longer grace period than the pod's own.
	recent := stop.GetBeforeExit().AsDuration() <= r.grace()+graceSlack || byRuntime(stop) && r.pod.DeletionTimestamp != nil
	if stop != nil && recent && (byRuntime(stop) || isOneOf(stop.GetNumber(), unix.SIGTERM, unix.SIGINT, unix.SIGQUIT)) {
		return stop
	}
	return nil
}

func (r run) stoppedByRuntime() bool {
	return byRuntime(r.stop()) || byRuntime(r.exit.GetFatalSignal())
}

// killedAfterGrace returns the end of a sentence, or nothing.
func (r run) killedAfterGrace() string {
	stop := r.stop()
	fatal := r.exit.GetFatalSignal()
	if stop == nil || !byRuntime(fatal) || !isOneOf(fatal.GetNumber(), unix.SIGKILL) {
		return ""
	}
	waited := stop.GetBeforeExit().AsDuration() - fatal.GetBeforeExit().AsDuration()
	return fmt.Sprintf("did not exit, and was killed %s after %s.", duration(waited), signalName(stop.GetNumber()))
}

func recent(child *epitaphv1.ChildDeath) *epitaphv1.ChildDeath {
	if child.GetBeforeExit().AsDuration() > passedOnWithin {
		return nil
	}
	return child
}

func (r run) byKernel(e Evidence) Verdict {
	exit := r.exit
	fatal := exit.GetFatalSignal()
	child := recent(exit.GetChildDeath())
	code := exit.GetExitCode()
	for _, signal := range []sent{r.stop(), fatal, child} {
		if v, ok := r.killedForMemory(signal, e); ok {
			return v
		}
	}
	if stop := r.stop(); stop != nil {
		meaning, caller, phrase := sender(stop)
		if meaning == api.ApplicationError { // one container may well ask another to finish
			meaning = chosenCode(code)
		}
		return r.verdict(meaning, caller, "got %s from %s, and ended %s later with code %d.",
			signalName(stop.GetNumber()), phrase, duration(stop.GetBeforeExit().AsDuration()), code)
	}
	switch {
	case fatal.GetOomKill() != nil:
		return r.outOfMemory(fatal.GetOomKill())
	case fatal != nil:
		return r.signalled(fatal)
	case recent(exit.GetChildOom()) != nil && code != 0:
		v := r.outOfMemory(exit.GetChildOom().GetOomKill())
		v.add("Its main %s then exited with code %d.", process(exit.GetProcess()), code)
		return v
	case child != nil:
		return r.childKilled(child)
	case r.kubeletMayStop() && r.hasPreStop() && code != 0:
		return r.verdict(api.Unknown, "unknown",
			"exited with code %d. Its preStop hook may have asked it to, after a failed probe or hook.", code)
	default:
		return r.verdict(chosenCode(code), "application",
			"exited by itself with code %d, after %s.", code, duration(exit.GetLifetime().AsDuration()))
	}
}

const brokenPipe = "wrote to a closed pipe or socket and died of SIGPIPE"

func (r run) signalled(fatal *epitaphv1.Signal) Verdict {
	meaning, caller, phrase := sender(fatal)
	main := process(r.exit.GetProcess())
	name := signalName(fatal.GetNumber())
	origin := fatal.GetOrigin()
	switch {
	case isOneOf(fatal.GetNumber(), unix.SIGPIPE) && origin == epitaphv1.Origin_ORIGIN_CONTAINER:
		return r.verdict(api.ApplicationError, "application", "ended when %s %s.", main, brokenPipe)
	case isOneOf(fatal.GetNumber(), unix.SIGALRM, unix.SIGVTALRM, unix.SIGXCPU, unix.SIGXFSZ) && origin == epitaphv1.Origin_ORIGIN_KERNEL:
		return r.verdict(api.ApplicationError, "kernel", "was killed by %s, for a timer or a limit of its own.", name)
	case !isCrash(fatal.GetNumber()) || origin != epitaphv1.Origin_ORIGIN_KERNEL && origin != epitaphv1.Origin_ORIGIN_CONTAINER:
		return r.verdict(meaning, caller, "was killed by %s from %s.", name, phrase)
	case fatal.GetFaultAddress() != 0:
		return r.verdict(api.Crashed, caller, "crashed: %s died of %s at address %#x.", main, name, fatal.GetFaultAddress())
	default:
		return r.verdict(api.Crashed, caller, "crashed: %s died of %s from %s.", main, name, phrase)
	}
}

func (r run) childKilled(child *epitaphv1.ChildDeath) Verdict {
	who := process(child.GetProcess())
	name := signalName(child.GetSignal())
	wrapper := fmt.Sprintf("%s passed that on as exit code %d", process(r.exit.GetProcess()), r.code())
	if isCrash(child.GetSignal()) && child.GetOrigin() != epitaphv1.Origin_ORIGIN_OUTSIDE {
		return r.verdict(api.Crashed, "application", "crashed: %s died of %s, and %s.", who, name, wrapper)
	}
	// The agent notes each signal from outside the pod, and each SIGKILL from the kernel. So one without a sender is neither.
	if child.GetOrigin() == epitaphv1.Origin_ORIGIN_UNSPECIFIED {
		if isOneOf(child.GetSignal(), unix.SIGPIPE) {
			return r.verdict(api.ApplicationError, "application", "failed: %s %s, and %s.", who, brokenPipe, wrapper)
		}
		return r.verdict(api.ApplicationError, "application", "lost %s to %s from within the pod, and %s.", who, name, wrapper)
	}
	meaning, caller, phrase := sender(child)
	return r.verdict(meaning, caller, "lost %s to %s from %s, and %s.", who, name, phrase, wrapper)
}
