package cause

import (
	"cmp"
	"slices"
	"strings"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxPageBytes is how far the kernel may round a memory limit down.
const maxPageBytes = 64 << 10

// Who kills for lack of memory.
type (
	// OOMKill is the kernel's. The code says whose memory ran out.
	OOMKill struct {
		detail
		Victim *epitaphv1.Process
		// Limit is all of the node's memory for a NodeOOM. Used and Request are then the container's, where that is known.
		Limit, Used, Request int64
		InSandbox            bool
		// Wrapper is the main process, where that outlived the victim.
		Wrapper *Wrapper
	}
	// OOMDaemon kills before the kernel would. Shortage is nil unless the agent saw the node run short.
	OOMDaemon struct {
		detail
		Request  int64
		Shortage *Shortage
	}
)

func loggedOOMKill(r evidence.Run) *Cause {
	oom := r.LoggedOOM()
	if r.Exit != nil || oom == nil {
		return nil
	}
	return outOfMemory(r, oom.GetKill(), OOMKill{})
}

func oomKilled(r evidence.Run) *Cause {
	oom := r.Exit.GetFatalSignal().GetOomKill()
	if oom == nil {
		return nil
	}
	return outOfMemory(r, oom, OOMKill{})
}

func childOOMKilled(r evidence.Run) *Cause {
	child := evidence.PassedOn(r.Exit.GetChildOom())
	if child == nil || r.Code() == 0 {
		return nil
	}
	return outOfMemory(r, child.GetOomKill(), OOMKill{Wrapper: wrapperOf(r)})
}

// outOfMemory completes an OOMKill.
func outOfMemory(r evidence.Run, oom *epitaphv1.OOMKill, kill OOMKill) *Cause {
	kill.Victim = oom.GetVictim()
	kill.Limit = int64(oom.GetLimitBytes())
	own := r.Spec.Resources.Limits.Memory().Value()
	// A pod's limit is the sum of its containers', and also covers the sandbox. So a lone container meets its own
	// limit at the pod's cgroup first.
	hasPodLimit := r.Pod.Spec.Resources != nil && !r.Pod.Spec.Resources.Limits.Memory().IsZero()
	isOwnLimit := !hasPodLimit && kill.Limit <= own && own < kill.Limit+maxPageBytes

	switch scope := oom.GetScope(); {
	case scope == epitaphv1.OOMScope_OOM_SCOPE_CONTAINER, scope == epitaphv1.OOMScope_OOM_SCOPE_POD && isOwnLimit:
		kill.Limit = cmp.Or(kill.Limit, own)
		return &Cause{Code: api.ContainerOOM, Caller: kernel, Detail: kill}
	case scope == epitaphv1.OOMScope_OOM_SCOPE_POD:
		return &Cause{Code: api.PodOOM, Caller: kernel, Detail: kill}
	case scope == epitaphv1.OOMScope_OOM_SCOPE_NODE:
		kill.Used = int64(oom.GetUsedBytes())
		kill.Request = memoryRequest(r)
		return &Cause{Code: api.NodeOOM, Caller: kernel, Detail: kill, Blames: kill.blames()}
	}
	return &Cause{Code: api.Unknown, Caller: kernel, Detail: kill}
}

// Measured reports whether a NodeOOM has its figures.
func (k OOMKill) Measured() bool { return k.Used != 0 && k.Limit != 0 }

func (k OOMKill) blames() api.Fault {
	switch excess := k.Used - k.Request; {
	case !k.Measured():
		return api.FaultUnknown
	case evidence.Negligible(excess, k.Limit):
		return api.FaultNeighbor
	case evidence.Significant(excess, k.Limit):
		return api.FaultWorkload
	}
	return api.FaultUnknown
}

// memoryRequest counts a request for the whole pod, which may be there for this container.
func memoryRequest(r evidence.Run) int64 {
	request := r.Spec.Resources.Requests.Memory().Value()
	if r.Pod.Spec.Resources != nil {
		request = max(request, r.Pod.Spec.Resources.Requests.Memory().Value())
	}
	return request
}

func killedByOOMDaemon(r evidence.Run) *Cause {
	return cmp.Or(
		byOOMDaemon(r, evidence.SenderOf(r.Stop())),
		byOOMDaemon(r, evidence.SenderOf(r.Exit.GetFatalSignal())),
		byOOMDaemon(r, evidence.SenderOf(evidence.PassedOn(r.Exit.GetChildDeath()))))
}

var oomDaemons = []string{"systemd-oomd", "earlyoom", "oomd", "nohang"}

// byOOMDaemon returns nil for any other sender. Talos has one in its init.
func byOOMDaemon(r evidence.Run, sender evidence.Sender) *Cause {
	name := sender.Process.GetName()
	talos := r.Pod.Node != nil && strings.HasPrefix(r.Pod.Node.Status.NodeInfo.OSImage, "Talos")
	switch {
	case sender.Origin != epitaphv1.Origin_ORIGIN_OUTSIDE:
		return nil
	case talos && (name == "init" || name == "machined"):
		name = "Talos"
	case !slices.Contains(oomDaemons, name):
		return nil
	}
	c := &Cause{Code: api.NodeOOM, Caller: name, Basis: podstate.Basis{podstate.BasisOOMDaemon}}
	c.Detail = OOMDaemon{Request: memoryRequest(r), Shortage: c.blameShortage(r.Pod, wire.Memory)}
	return c
}
