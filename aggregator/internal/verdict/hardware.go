package verdict

import (
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
)

// addNodeFault moves the blame only for a fault that the agent has tied to this container.
func (r run) addNodeFault(v *Verdict) {
	seen := r.exit.GetFacts().GetNodeFault()
	if seen == nil {
		return
	}
	fault := &api.NodeFault{
		Cause:              seen.GetCause(),
		Kind:               seen.GetKind(),
		Device:             seen.GetDevice(),
		Tie:                seen.GetTie(),
		MillisecondsBefore: seen.GetMillisecondsBefore(),
	}
	v.Facts.NodeFault = fault
	what := faultName(fault)
	when := before(fault.MillisecondsBefore)
	switch {
	case fault.Tie == api.TieProcess && kernellog.ByApplication(fault.Kind):
		v.add("Its process had caused %s, %s.", what, when)
		v.advise("That Xid points to the program, as for a bad address in a kernel. Run it under compute-sanitizer.")
		return
	case fault.Tie == api.TieProcess:
		v.add("The node had %s under its process, %s.", what, when)
	case fault.Tie == api.TieVolume:
		v.add("The node had %s, which holds one of its volumes, %s.", what, when)
	case fault.Tie == api.TiePackets:
		v.add("The node had %s, and dropped its packets %s.", what, when)
	default:
		v.add("The node had %s, %s, but nothing ties that to this pod.", what, when)
		return
	}
	v.setFault(api.FaultNode)
	v.advise("Nothing in the pod. Retry it, and tell the operator of node %s; see: kubectl epitaph panics", r.pod.Spec.NodeName)
}

func faultName(f *api.NodeFault) string {
	on := ""
	if f.Device != "" {
		on = " on " + f.Device
	}
	switch kernellog.Cause(f.Cause) {
	case kernellog.GPUFault:
		return "a GPU fault (" + strings.Replace(f.Kind, "xid-", "Xid ", 1) + ")" + on
	case kernellog.IOError:
		if f.Kind == "timeout" {
			return "an I/O timeout" + on
		}
		return "an I/O error" + on
	case kernellog.ConntrackFull:
		return "a full conntrack table"
	case kernellog.MachineCheck:
		return "a memory error" + on
	default:
		return "a fault (" + f.Cause + ")" + on
	}
}
