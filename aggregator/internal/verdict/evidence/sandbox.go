package evidence

import (
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// sandboxNoticedWithin is how long a busy kubelet may take to stop the containers of a sandbox that has died.
const sandboxNoticedWithin = 2 * time.Minute

// MayHaveLostKernel holds for how a run ends when a runtime with a kernel of its own, such as gVisor, is killed under it.
// The node sees only that kernel's processes, and so no exit of the run's own.
func (r Run) MayHaveLostKernel() bool {
	return r.Pod.Spec.RuntimeClassName != nil && r.Exit == nil && r.Ended != nil && (r.Code() == 128 || r.Code() == 137)
}

// SandboxExit returns the exit of the pod's sandbox, if that is what ended the run. No status names the sandbox. It is
// the container that is in no status, began before the run, and ended unasked just before it.
func (r Run) SandboxExit() *epitaphv1.ContainerExit {
	p := r.Pod
	var began, earliest, latest time.Time
	switch {
	case r.MayHaveLostKernel():
		began = r.Ended.StartedAt.Add(time.Second) // the status has no fraction
		earliest = r.Finished().Add(-passedOnWithin)
		latest = r.Finished().Add(passedOnWithin)
	case r.StoppedByRuntime() || r.killedWithNamespace():
		ended := p.ExitTimes[r.ID]
		began = ended.Add(-r.Length())
		earliest = ended.Add(-r.Grace() - sandboxNoticedWithin)
		latest = ended.Add(passedOnWithin) // process 1 of a PID namespace outlives the others
	default:
		return nil
	}
	for _, id := range slices.Sorted(maps.Keys(p.Exits)) {
		other := Run{Pod: p, Spec: r.Spec, Exit: p.Exits[id]}
		ended := p.ExitTimes[id]
		fits := ended.After(earliest) && ended.Before(latest) && ended.Add(-other.Length()).Before(began)
		if fits && !other.StoppedByRuntime() && !p.lists(id) {
			return other.Exit
		}
	}
	return nil
}

// killedWithNamespace holds for the SIGKILL that the kernel sends in a PID namespace whose process 1 has ended.
func (r Run) killedWithNamespace() bool {
	fatal := r.Exit.GetFatalSignal()
	return r.Fatal().Is(unix.SIGKILL) && fatal.GetOrigin() == epitaphv1.Origin_ORIGIN_KERNEL && fatal.GetOomKill() == nil
}

func (p *Pod) lists(id string) bool {
	return slices.ContainsFunc(podstate.Statuses(p.Pod), func(s corev1.ContainerStatus) bool {
		last := s.LastTerminationState.Terminated
		return podstate.RuntimeID(s.ContainerID) == id || p.LostIDs[s.Name] == id || last != nil && podstate.RuntimeID(last.ContainerID) == id
	})
}
