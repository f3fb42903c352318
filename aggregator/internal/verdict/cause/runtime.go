package cause

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/runtimeerror"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What the kubelet or the runtime does to one container.
type (
	// NotStarted has the kind of the runtime's error. That is empty for an error that is not known.
	NotStarted struct {
		detail
		Error string
	}
	// NotExecuted is a command that the kernel refused.
	NotExecuted struct {
		detail
		Hit *epitaphv1.LimitHit
	}
	// Planned is a restart that the pod's spec asked for. For is empty where all containers were restarted.
	Planned struct {
		detail
		For evidence.Kill
	}
	// FailedCheck is a probe or the postStart hook.
	FailedCheck struct {
		detail
		Check   evidence.Kill
		Failure evidence.ProbeFailure
	}
	// ShimDied is a run that the runtime cleared away after its shim had died, or that wrote to the shim's closed pipe.
	ShimDied struct{ detail }
	// SandboxDied has either a signal or an exit code.
	SandboxDied struct {
		detail
		Signal   evidence.Signal
		Sender   *evidence.Sender
		ExitCode int32
	}
)

// notStarted blames nobody for a message that it does not know.
func notStarted(r evidence.Run) *Cause {
	if !podstate.NeverStarted(r.Ended) {
		return nil
	}
	failure := runtimeerror.Read(r.Ended.Message)
	return &Cause{Code: api.StartError, Caller: runtime, Detail: NotStarted{Error: failure.Summary}, Blames: failure.Fault}
}

// notExecuted needs the agent. The runtime has reported the start by then, so the status shows an ordinary exit.
func notExecuted(r evidence.Run) *Cause {
	hit := r.Exit.GetFacts().GetLimit()
	stillRuntime := hit.GetMain() && (strings.HasPrefix(hit.GetProcess(), "runc:[") || hit.GetProcess() == "crun")
	if !stillRuntime || !slices.Contains([]string{api.LimitArchitecture, api.LimitInterpreter, api.LimitFormat}, hit.GetKind()) {
		return nil
	}
	return &Cause{Code: api.StartError, Caller: kernel, Detail: NotExecuted{Hit: hit}, Recorded: &epitaphv1.Facts{Limit: hit}}
}

func plannedRestart(r evidence.Run) *Cause {
	var planned Planned
	if !r.RestartedWithAll() {
		if planned.For = r.PlannedKill(); planned.For == "" {
			return nil
		}
	}
	return &Cause{Code: api.PlannedRestart, Caller: kubelet, Detail: planned}
}

func failedCheck(r evidence.Run) *Cause {
	check := r.FailedCheck()
	if check == "" {
		return nil
	}
	failure, explained := r.LastFailure(check)
	if check == evidence.PostStartHook {
		return &Cause{Code: api.StartError, Caller: kubelet, Detail: FailedCheck{Check: check}, Output: failure.Output}
	}
	return &Cause{
		Code: api.ProbeFailed, Caller: kubelet, Detail: FailedCheck{Check: check, Failure: failure.Failure},
		Output: failure.Output, Tentative: !explained,
	}
}

func shimDied(r evidence.Run) *Cause {
	if !r.Exit.GetOrphaned() || !r.StoppedByRuntime() && !r.Fatal().Is(unix.SIGPIPE) {
		return nil
	}
	return &Cause{Code: api.Killed, Caller: runtime, Detail: ShimDied{}, Blames: api.FaultNode}
}

// sandboxDied goes by what ended the sandbox.
func sandboxDied(r evidence.Run) *Cause {
	sandbox := r.SandboxExit()
	if sandbox == nil {
		return nil
	}
	signal := cmp.Or(sandbox.GetFatalSignal(), sandbox.GetStopSignal())
	if oom := cmp.Or(signal.GetOomKill(), evidence.PassedOn(sandbox.GetChildOom()).GetOomKill()); oom != nil {
		return outOfMemory(r, oom, OOMKill{InSandbox: true})
	}
	sender := evidence.SenderOf(signal)
	if c := byOOMDaemon(r, sender); c != nil {
		return c
	}
	if c := sentBy(sender, SandboxDied{Signal: evidence.Signal(signal.GetNumber()), Sender: &sender}); c.Code != api.Unknown {
		return c
	}
	if r.MayHaveLostKernel() { // the program may have chosen its code, and the sandbox have ended after it
		return nil
	}
	return &Cause{Code: api.Killed, Caller: runtime, Detail: SandboxDied{ExitCode: sandbox.GetExitCode()}, Blames: api.FaultNode}
}
