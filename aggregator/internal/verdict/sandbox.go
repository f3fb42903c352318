package verdict

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// sandboxNoticedWithin is how long a busy kubelet may take to stop the containers of a sandbox that has died.
const sandboxNoticedWithin = 2 * time.Minute

// lostShim judges a run that the runtime cleared away after its shim had died, or that wrote to the shim's closed pipe.
func (r run) lostShim(Evidence) (Verdict, bool) {
	brokenPipe := isOneOf(r.exit.GetFatalSignal().GetNumber(), unix.SIGPIPE)
	if !r.exit.GetOrphaned() || !r.stoppedByRuntime() && !brokenPipe {
		return Verdict{}, false
	}
	v := r.verdict(api.Killed, "runtime", "ended because its shim had died: the runtime's process that looks after it on the node.")
	v.setFault(api.FaultNode)
	return v, true
}

// mayHaveLostKernel holds for how a run ends when a runtime with a kernel of its own, such as gVisor, is killed under it.
// The node sees only that kernel's processes, and so no exit of the run's own.
func (r run) mayHaveLostKernel() bool {
	return r.pod.Spec.RuntimeClassName != nil && r.exit == nil && r.ended != nil && (r.code() == 128 || r.code() == 137)
}

// sandboxExit returns the exit of the pod's sandbox, if that is what ended the run. No status names the sandbox. It is
// the container that is in no status, began before the run, and ended unasked just before it.
func (r run) sandboxExit(e Evidence) *epitaphv1.ContainerExit {
	var began, earliest, latest time.Time
	switch {
	case r.mayHaveLostKernel():
		began = r.ended.StartedAt.Add(time.Second) // the status has no fraction
		earliest = r.finished().Add(-passedOnWithin)
		latest = r.finished().Add(passedOnWithin)
	case r.stoppedByRuntime() || r.killedWithNamespace():
		ended := e.ExitTimes[r.id]
		began = ended.Add(-r.exit.GetLifetime().AsDuration())
		earliest = ended.Add(-r.grace() - sandboxNoticedWithin)
		latest = ended.Add(passedOnWithin) // process 1 of a PID namespace outlives the others
	default:
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(e.Exits)) {
		other := run{pod: r.pod, spec: r.spec, exit: e.Exits[id]}
		ended := e.ExitTimes[id]
		fits := ended.After(earliest) && ended.Before(latest) && ended.Add(-other.exit.GetLifetime().AsDuration()).Before(began)
		if fits && !other.stoppedByRuntime() && !listed(r.pod, e, id) {
			return other.exit
		}
	}
	return nil
}

// killedWithNamespace holds for the SIGKILL that the kernel sends in a PID namespace whose process 1 has ended.
func (r run) killedWithNamespace() bool {
	fatal := r.exit.GetFatalSignal()
	return isOneOf(fatal.GetNumber(), unix.SIGKILL) && fatal.GetOrigin() == epitaphv1.Origin_ORIGIN_KERNEL && fatal.GetOomKill() == nil
}

func listed(pod *corev1.Pod, e Evidence, id string) bool {
	return slices.ContainsFunc(podstate.Statuses(pod), func(s corev1.ContainerStatus) bool {
		last := s.LastTerminationState.Terminated
		return runtimeID(s.ContainerID) == id || e.LostIDs[s.Name] == id || last != nil && runtimeID(last.ContainerID) == id
	})
}

// lostSandbox judges a run by what ended its sandbox.
func (r run) lostSandbox(e Evidence) (Verdict, bool) {
	sandbox := r.sandboxExit(e)
	if sandbox == nil {
		return Verdict{}, false
	}
	signal := sandbox.GetFatalSignal()
	if signal == nil {
		signal = sandbox.GetStopSignal()
	}
	for _, oom := range []*epitaphv1.OOMKill{signal.GetOomKill(), recent(sandbox.GetChildOom()).GetOomKill()} {
		if oom != nil {
			v := r.outOfMemory(oom)
			v.add("That process was part of the pod's sandbox.")
			return v, true
		}
	}
	if v, ok := r.killedForMemory(signal, e); ok {
		return v, true
	}
	const died = "was stopped because the pod's sandbox, its pause container, had died"
	if code, caller, phrase := sender(signal); code != api.Unknown {
		return r.verdict(code, caller, "%s of %s from %s.", died, signalName(signal.GetNumber()), phrase), true
	}
	if r.mayHaveLostKernel() { // the program may have chosen its code, and the sandbox have ended after it
		return Verdict{}, false
	}
	v := r.verdict(api.Killed, "runtime", "%s, with code %d.", died, sandbox.GetExitCode())
	v.setFault(api.FaultNode)
	return v, true
}
