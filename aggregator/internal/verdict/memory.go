package verdict

import (
	"slices"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxPageBytes is how far the kernel may round a memory limit down.
const maxPageBytes = 64 << 10

func (r run) outOfMemory(oom *epitaphv1.OOMKill) Verdict {
	scope := oom.GetScope()
	limit := int64(oom.GetLimitBytes())
	victim := process(oom.GetVictim())
	own := r.spec.Resources.Limits.Memory().Value()
	// A pod's limit is the sum of its containers', and also covers the sandbox. So a lone container meets its own
	// limit at the pod's cgroup first.
	if scope == epitaphv1.OOMScope_OOM_SCOPE_POD && limit <= own && own < limit+maxPageBytes {
		if r.pod.Spec.Resources == nil || r.pod.Spec.Resources.Limits.Memory().IsZero() {
			scope = epitaphv1.OOMScope_OOM_SCOPE_CONTAINER
		}
	}
	switch scope {
	case epitaphv1.OOMScope_OOM_SCOPE_CONTAINER:
		if limit == 0 {
			limit = own
		}
		return r.verdict(api.ContainerOOM, "kernel", "reached its memory limit of %s, and the kernel killed %s.", text.Bytes(limit), victim)
	case epitaphv1.OOMScope_OOM_SCOPE_POD:
		return r.verdict(api.PodOOM, "kernel",
			"ended when the pod reached its memory limit of %s, and the kernel killed %s.", text.Bytes(limit), victim)
	case epitaphv1.OOMScope_OOM_SCOPE_NODE:
		return r.nodeOOM(oom)
	default:
		return r.verdict(api.Unknown, "kernel",
			"ended when the kernel killed %s for lack of memory. This node's agent cannot see whose limit was hit.", victim)
	}
}

func (r run) nodeOOM(oom *epitaphv1.OOMKill) Verdict {
	v := r.verdict(api.NodeOOM, "kernel", "ended when the node ran out of memory, and the kernel killed %s.", process(oom.GetVictim()))
	used := int64(oom.GetUsedBytes())
	total := int64(oom.GetLimitBytes())
	if used == 0 || total == 0 {
		v.setFault(api.FaultUnknown)
		return v
	}
	request := r.memoryRequest()
	v.add("It used %s of %s, and had requested %s.", text.Bytes(used), text.Bytes(total), text.Bytes(request))
	switch excess := used - request; {
	case negligible(excess, total):
		v.setFault(api.FaultNeighbor)
	case !significant(excess, total):
		v.setFault(api.FaultUnknown)
	}
	return v
}

// oomDaemons kill for lack of memory before the kernel would.
var oomDaemons = []string{"systemd-oomd", "earlyoom", "oomd", "nohang"}

// oomDaemon returns the name of the one that sent a signal, or nothing. Talos has one in its init.
func oomDaemon(signal sent, e Evidence) string {
	name := signal.GetSender().GetName()
	talos := e.Node != nil && strings.HasPrefix(e.Node.Status.NodeInfo.OSImage, "Talos")
	switch {
	case signal.GetOrigin() != epitaphv1.Origin_ORIGIN_OUTSIDE:
		return ""
	case slices.Contains(oomDaemons, name):
		return name
	case talos && (name == "init" || name == "machined"):
		return "Talos"
	}
	return ""
}

// killedForMemory has figures only where the agent saw the node run short.
func (r run) killedForMemory(signal sent, e Evidence) (Verdict, bool) {
	daemon := oomDaemon(signal, e)
	if daemon == "" {
		return Verdict{}, false
	}
	v := r.verdict(api.NodeOOM, daemon, "was killed by %s, which does that when the node runs short of memory.", daemon)
	v.basis = []string{"oomd"}
	if share, measured := e.Shares[wire.Memory]; measured {
		v.setFault(share.fault())
		v.blame(r.pod, share, wire.Memory, e)
		return v, true
	}
	v.setFault(api.FaultUnknown)
	v.add("It had requested %s.", text.Bytes(r.memoryRequest()))
	return v, true
}

// memoryRequest counts a request for the whole pod, which may be there for this container.
func (r run) memoryRequest() int64 {
	request := r.spec.Resources.Requests.Memory().Value()
	if r.pod.Spec.Resources != nil {
		request = max(request, r.pod.Spec.Resources.Requests.Memory().Value())
	}
	return request
}
