package verdict

import (
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// judge says why one run ended, in a pod that nothing outside was stopping.
func (r run) judge(e Evidence) Verdict {
	v := r.cause(e)
	r.addFacts(&v, e)
	return v
}

func (r run) cause(e Evidence) Verdict {
	if podstate.NeverStarted(r.ended) {
		return r.notStarted()
	}
	if v, ok := r.notExecuted(); ok {
		return v
	}
	for _, rule := range []func(Evidence) (Verdict, bool){r.plannedRestart, r.failedProbe, r.lostShim, r.lostSandbox} {
		if v, ok := rule(e); ok {
			return v
		}
	}
	if r.exit != nil {
		return r.byKernel(e)
	}
	if oom := r.loggedOOM(e); oom != nil {
		return r.outOfMemory(oom.GetKill())
	}
	return r.byStatus()
}

func (r run) seenByAgent(e Evidence) bool {
	return r.exit != nil || r.loggedOOM(e) != nil || r.sandboxExit(e) != nil
}

// byStatus decides little. A status shows the same 137 for a kill and for `exit 137`, and the same code for a program
// that failed and for one that was asked to stop.
func (r run) byStatus() Verdict {
	switch ended := r.ended; {
	case r.statusLost():
		return r.verdict(api.Unknown, "unknown", "was lost by the kubelet or the runtime, which made up its exit code %d.", ended.ExitCode)
	case ended.Reason == "OOMKilled":
		return r.verdict(api.Unknown, "unknown",
			"ended with code %d, and the runtime reports an OOM kill in it, but not whose limit was hit.", ended.ExitCode)
	case ended.Reason != "Error" && ended.Reason != "Completed" && ended.Reason != "":
		return r.verdict(api.Unknown, "unknown", "ended with %s.", ended.Reason)
	case ended.ExitCode == 128 && r.pod.Spec.RuntimeClassName != nil:
		return r.verdict(api.Unknown, "unknown", "ended with code 128, which gVisor also gives when its sandbox is killed.")
	case ended.ExitCode > 128 || ended.ExitCode < 0 || ended.ExitCode != 0 && r.kubeletMayStop():
		return r.verdict(api.Unknown, "unknown", "ended with code %d, which it may have chosen or been made to.", ended.ExitCode)
	default:
		return r.verdict(chosenCode(ended.ExitCode), "application", "exited with code %d.", ended.ExitCode)
	}
}

func chosenCode(exitCode int32) api.ReasonCode {
	if exitCode == 0 {
		return api.Completed
	}
	return api.ApplicationError
}

// loggedOOM returns the OOM kill that ended a run on a node without eBPF, or under gVisor. Both times are by the node's clock.
func (r run) loggedOOM(e Evidence) *OOM {
	var found *OOM
	for i, oom := range e.OOMs {
		if r.ended == nil || r.ended.ExitCode != 137 && !r.mayHaveLostKernel() || oom.GetSource() == "ebpf" && !r.mayHaveLostKernel() {
			continue
		}
		if oom.Time.Sub(r.ended.FinishedAt.Time).Abs() > passedOnWithin {
			continue
		}
		// A kill that names only the pod fits the container that the runtime calls OOMKilled.
		named := oom.GetContainerId() == r.id
		fitsPod := oom.GetContainerId() == "" && r.ended.Reason == "OOMKilled"
		if !named && !fitsPod && !r.mayHaveLostKernel() {
			continue
		}
		if found == nil {
			found = &e.OOMs[i]
			continue
		}
		moreExact := named && found.GetContainerId() == ""
		later := oom.GetContainerId() == found.GetContainerId() && oom.Time.After(found.Time)
		if moreExact || later {
			found = &e.OOMs[i]
		}
	}
	return found
}
