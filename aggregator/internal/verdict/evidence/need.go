package evidence

import "epitaph.dev/epitaph/internal/podstate"

// Need says whether a later verdict on a pod may depend on one container's exit.
type Need int

// The needs.
const (
	// Unlisted is an exit that the status does not mention: a sandbox's, or one that the kubelet has yet to report.
	Unlisted Need = iota
	// Needed is the exit of a container that the status shows running, or that the pod's last verdict will be about.
	Needed
	// Used is an exit that a verdict has already taken into account.
	Used
)

// NeedFor tells what the pod's present state means for the exit of the container with that ID.
func (p *Pod) NeedFor(id string) Need {
	if p.Over() {
		return Used
	}
	keepsPodAlive := func(r Run) bool { return !r.Sidecar() && (!r.Over() || r.Restarts()) }
	goesOn := p.DeletionTimestamp == nil && p.Any(keepsPodAlive)
	for _, r := range p.Runs {
		last := r.Status.LastTerminationState.Terminated
		switch {
		case last != nil && podstate.RuntimeID(last.ContainerID) == id, r.ID == id && r.Ended != nil && goesOn && !r.FailsPod():
			return Used
		case r.ID == id:
			return Needed
		}
	}
	return Unlisted
}

// NeedForOOM is NeedFor for an OOM kill that no exit tells of. It is Unlisted while the status shows no end that it explains.
func (p *Pod) NeedForOOM(oom OOM) Need {
	childOnly := oom.GetSource() == "ebpf" && p.Spec.RuntimeClassName == nil
	if childOnly || p.Over() {
		return Used
	}
	for _, present := range p.Runs {
		for _, r := range []Run{present, present.Previous()} {
			if explains := r.LoggedOOM(); explains != nil && *explains == oom {
				return p.NeedFor(r.ID)
			}
		}
	}
	return Unlisted
}
