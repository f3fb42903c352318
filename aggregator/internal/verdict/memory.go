package verdict

import (
	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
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
	// A request for the whole pod may be there for this container.
	request := r.spec.Resources.Requests.Memory().Value()
	if r.pod.Spec.Resources != nil {
		request = max(request, r.pod.Spec.Resources.Requests.Memory().Value())
	}
	v.add("It used %s of %s, and had requested %s.", text.Bytes(used), text.Bytes(total), text.Bytes(request))
	switch excess := used - request; {
	case negligible(excess, total):
		v.setFault(api.FaultNeighbor)
	case !significant(excess, total):
		v.setFault(api.FaultUnknown)
	}
	return v
}
