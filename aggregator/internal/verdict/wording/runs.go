package wording

import (
	"fmt"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// ofRun words how one container ended. Each sentence goes on from the container's name.
func ofRun(decided decision.Decision) words {
	c := decided.Cause
	switch d := c.Detail.(type) {
	case cause.DrainedReboot:
		return says("was restarted when node %s rebooted while it was cordoned.", d.Node)
	case cause.NotStarted:
		ofNode := when(decided.Fault == api.FaultNode, " That is a failure of the node's runtime, and not of the pod's spec.")
		if d.Error == "" {
			return says("could not be started, with an error of the runtime that Epitaph does not know.")
		}
		return says("could not be started: %s.%s", d.Error, ofNode)
	case cause.NotExecuted:
		w := failedExec(d.Hit)
		return says("could not be started: %s.", w.sentence).advises("%s", w.advice)
	case cause.Planned:
		return says("%s", plannedRestarts[d.For])
	case cause.FailedCheck:
		if d.Check == evidence.PostStartHook {
			return says("was stopped because its postStart hook failed.")
		}
		return says("failed its %s probe%s, and the kubelet stopped it.", d.Check, when(d.Failure != "", " ("+string(d.Failure)+")"))
	case cause.ShimDied:
		return says("ended because its shim had died: the runtime's process that looks after it on the node.")
	case cause.SandboxDied:
		const died = "was stopped because the pod's sandbox, its pause container, had died"
		if d.Sender == nil {
			return says("%s, with code %d.", died, d.ExitCode)
		}
		return says("%s of %s from %s.", died, d.Signal, sender(*d.Sender))
	case cause.OOMKill:
		return says("%s", oomKill(c.Code, d))
	case cause.OOMDaemon:
		figures := "It had requested " + text.Bytes(d.Request) + "."
		if d.Shortage != nil {
			figures = shortage(d.Shortage)
		}
		return says("was killed by %s, which does that when the node runs short of memory. %s", c.Caller, figures)
	case cause.Stop:
		return says("got %s from %s, and ended %s later with code %d.", d.Signal, sender(d.Sender), text.Duration(d.Took), d.ExitCode)
	case cause.Crash:
		return crash(d)
	case cause.BrokenPipe:
		const brokenPipe = "wrote to a closed pipe or socket and died of SIGPIPE"
		if d.Wrapper != nil {
			return says("failed: %s %s, and %s.", process(d.Process), brokenPipe, passedOn(d.Wrapper))
		}
		return says("ended when %s %s.", process(d.Process), brokenPipe)
	case cause.OwnLimit:
		return says("was killed by %s, for a timer or a limit of its own.", d.Signal)
	case cause.Kill:
		return kill(d)
	case cause.CPUTimeKill:
		return says("was killed by the kernel, and ended with code %d.", d.ExitCode)
	case cause.Exit:
		if _, followed := fact.Find[fact.Follows](decided.Facts); d.Ran == nil || followed {
			return says("exited with code %d.", d.Code)
		}
		return says("exited by itself with code %d, after %s.", d.Code, text.Duration(*d.Ran))
	case cause.CleanExitLoop:
		return says("exited with code 0 after %s: its CrashLoopBackOff is a clean-exit loop, not a crash. "+
			"The kubelet now waits %s before each start, so it loses %d%% of its time to back-off.",
			text.Duration(d.Ran), text.Duration(d.BackOff), 100*d.BackOff/(d.BackOff+d.Ran))
	case cause.HiddenCrash:
		return says("exited with code 0, but its %s had crashed with %s.", process(d.Process), d.Signal).
			advises("Check that its output is whole. In a shell, `set -eo pipefail` makes such a crash fail the pod.")
	case cause.Doubtful:
		if d.Doubt == cause.OddReason {
			return says("ended with %s.", d.Reason)
		}
		return says(doubts[d.Doubt], d.Code)
	}
	return words{}
}

var plannedRestarts = map[evidence.Kill]string{
	"":                     "was restarted with all the pod's containers, by a rule RestartAllContainers.",
	evidence.Resize:        "was restarted for an in-place resize, as its resizePolicy asks.",
	evidence.NewDefinition: "was restarted because its definition had changed, as for a new image.",
}

// doubts have a place for the exit code.
var doubts = map[cause.Doubt]string{
	cause.MayBeSignal:  "ended with code %d, which it may have chosen or been made to.",
	cause.MayBePreStop: "exited with code %d. Its preStop hook may have asked it to, after a failed probe or hook.",
	cause.MayBeSandbox: "ended with code %d, which gVisor also gives when its sandbox is killed.",
	cause.MayBeOOM:     "ended with code %d, and the runtime reports an OOM kill in it, but not whose limit was hit.",
	cause.CodeMadeUp:   "was lost by the kubelet or the runtime, which made up its exit code %d.",
}

func sender(s evidence.Sender) string {
	switch {
	case s.Origin == epitaphv1.Origin_ORIGIN_KERNEL:
		return "the kernel"
	case s.Origin == epitaphv1.Origin_ORIGIN_CONTAINER:
		return process(s.Process) + " in the container"
	case s.Origin == epitaphv1.Origin_ORIGIN_POD:
		return process(s.Process) + " in another of the pod's containers"
	case s.IsRuntime():
		return "the runtime, for no reason that Kubernetes shows"
	case s.Origin == epitaphv1.Origin_ORIGIN_OUTSIDE:
		return fmt.Sprintf("%s (PID %d) on the node, outside Kubernetes' control", process(s.Process), s.Process.GetPid())
	}
	return "an unknown sender"
}

func passedOn(w *cause.Wrapper) string {
	return fmt.Sprintf("%s passed that on as exit code %d", process(w.Process), w.ExitCode)
}

func crash(d cause.Crash) words {
	switch {
	case d.Wrapper != nil:
		return says("crashed: %s died of %s, and %s.", process(d.Process), d.Signal, passedOn(d.Wrapper))
	case d.Address != 0:
		return says("crashed: %s died of %s at address %#x.", process(d.Process), d.Signal, d.Address)
	}
	return says("crashed: %s died of %s from %s.", process(d.Process), d.Signal, sender(d.Sender))
}

func kill(d cause.Kill) words {
	from := sender(d.Sender)
	if d.Wrapper == nil {
		return says("was killed by %s from %s.", d.Signal, from)
	}
	if d.Sender.Origin == epitaphv1.Origin_ORIGIN_UNSPECIFIED {
		from = "within the pod"
	}
	return says("lost %s to %s from %s, and %s.", process(d.Process), d.Signal, from, passedOn(d.Wrapper))
}

func oomKill(code api.ReasonCode, d cause.OOMKill) (sentence string) {
	victim, limit := process(d.Victim), text.Bytes(d.Limit)
	switch code {
	case api.ContainerOOM:
		sentence = fmt.Sprintf("reached its memory limit of %s, and the kernel killed %s.", limit, victim)
	case api.PodOOM:
		sentence = fmt.Sprintf("ended when the pod reached its memory limit of %s, and the kernel killed %s.", limit, victim)
	case api.NodeOOM:
		figures := fmt.Sprintf(" It used %s of %s, and had requested %s.", text.Bytes(d.Used), limit, text.Bytes(d.Request))
		sentence = fmt.Sprintf("ended when the node ran out of memory, and the kernel killed %s.%s", victim, when(d.Measured(), figures))
	default:
		sentence = fmt.Sprintf("ended when the kernel killed %s for lack of memory. This node's agent cannot see whose limit was hit.", victim)
	}
	if d.Wrapper != nil {
		sentence += fmt.Sprintf(" Its main %s then exited with code %d.", process(d.Wrapper.Process), d.Wrapper.ExitCode)
	}
	return sentence + when(d.InSandbox, " That process was part of the pod's sandbox.")
}
