package verdict

import (
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/runtimeerror"
)

// notStarted blames nobody for a message that it does not know.
func (r run) notStarted() Verdict {
	failure := runtimeerror.Read(r.ended.Message)
	v := r.verdict(api.StartError, "runtime", "could not be started: %s.", failure.Summary)
	if failure.Summary == "" {
		v = r.verdict(api.StartError, "runtime", "could not be started, with an error of the runtime that Epitaph does not know.")
	}
	if tooSmall := obstacle.MemoryLimit(r.pod, r.ended.Message, true); tooSmall != nil && tooSmall.Container == r.spec.Name {
		v.addObstacle(tooSmall)
		return v
	}
	if failure.Fault == api.FaultNode {
		v.add("That is a failure of the node's runtime, and not of the pod's spec.")
	}
	v.setFault(failure.Fault)
	return v
}
