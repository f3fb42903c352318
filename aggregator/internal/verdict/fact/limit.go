package fact

import (
	"slices"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// LimitHit is the last limit that a container ran into. Only the program knows whether it gave up for that reason.
type LimitHit struct {
	detail
	Hit *epitaphv1.LimitHit
}

// LimitKinds are those that this release has words for. A newer agent may send others.
var LimitKinds = []string{
	api.LimitNoSpace, api.LimitQuota, api.LimitReadOnly, api.LimitOpenFiles, api.LimitProcesses, api.LimitFileSize, api.LimitCPUTime,
	api.LimitStack, api.LimitAddressSpace, api.LimitSeccomp, api.LimitArchitecture, api.LimitInterpreter, api.LimitFormat,
	api.LimitInodes, api.LimitUserProcesses, api.LimitLockedMemory, api.LimitInotifyInstances, api.LimitInotifyWatches, api.LimitPortInUse,
}

func limitHit(_ *evidence.Pod, c *cause.Cause) *Fact {
	hit := c.Run.Exit.GetFacts().GetLimit()
	if !slices.Contains(LimitKinds, hit.GetKind()) || !failed(c) {
		return nil
	}
	f := &Fact{Detail: LimitHit{Hit: hit}, Strength: Strong, Age: milliseconds(hit.GetMillisecondsBefore()), Recorded: &epitaphv1.Facts{Limit: hit}}
	nodesDisk := hit.GetKind() == api.LimitNoSpace && hit.GetMount().GetKind() == api.MountNode
	nodesProcesses := hit.GetKind() == api.LimitProcesses && hit.GetLimit() == 0
	// These are counted for a user ID on the whole node.
	shared := slices.Contains([]string{api.LimitUserProcesses, api.LimitInotifyInstances, api.LimitInotifyWatches}, hit.GetKind())
	switch {
	case hit.GetKind() == api.LimitReadOnly: // many programs try a write that they can do without, as Python does for its cache
		f.Strength = Weak
	case hit.GetKind() == api.LimitLockedMemory, hit.GetKind() == api.LimitPortInUse: // many programs only warn of it
		f.Strength = Nearby
	case nodesDisk || nodesProcesses || shared: // another pod may have used it up
		f.Blames = api.FaultUnknown
	}
	return f
}
