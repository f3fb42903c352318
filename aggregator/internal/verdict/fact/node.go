package fact

import (
	"slices"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What bears on a pod from its node.
type (
	// Reclaim is the cloud's taking of the machine.
	Reclaim struct {
		detail
		Node string
		Why  evidence.Reclaim
	}
	// Suspect is a workload that ran on too many nodes that died in one way. Several says that another did too.
	Suspect struct {
		detail
		api.Suspect
		Several bool
	}
	// PossibleSuspect is one that cannot be told from the few nodes that it may run on.
	PossibleSuspect struct {
		detail
		api.Suspect
	}
	// ThenRejected is the kubelet's answer to a pod that had died with its node.
	ThenRejected struct {
		detail
		Reason, Message string
	}
	// BelongsToNode says that the pod comes and goes with its node, so that this end is routine.
	BelongsToNode struct{ detail }
	// NodeFault is trouble in the kernel's log. Own says that the pod's own process caused it.
	NodeFault struct {
		detail
		Fault *epitaphv1.NodeFault
		Node  string
		Own   bool
	}
)

// reclaim puts the emptying of such a machine down to the node, since no operator chose it.
func reclaim(p *evidence.Pod, c *cause.Cause) *Fact {
	var found Reclaim
	emptying := slices.Contains([]api.ReasonCode{api.EvictedByAPI, api.Deleted, api.TaintEviction, api.NodeShutdown}, c.Code)
	if death, _ := c.NodeDeath(); c.Code == api.NodeLost && death.Record != nil {
		found = Reclaim{Node: death.Node, Why: p.Reclaim(death.Record.NodeTaints)}
	} else if emptying && !c.Routine && p.Node != nil {
		found = Reclaim{Node: p.Node.Name, Why: p.Reclaim(p.Node.Spec.Taints)}
	}
	if found.Why == evidence.NoReclaim {
		return nil
	}
	return &Fact{Detail: found, Strength: Standing, Blames: api.FaultNode, Basis: podstate.Basis{podstate.BasisReclaim}}
}

func suspect(p *evidence.Pod, c *cause.Cause) *Fact {
	death, _ := c.NodeDeath()
	if death.Record == nil {
		return nil
	}
	own, ok := ownEntry(p, death.Record.Suspects)
	switch {
	case !ok:
		return nil
	case len(death.Record.Suspects) > 1:
		return &Fact{Detail: Suspect{Suspect: own, Several: true}, Strength: Strong, Blames: api.FaultUnknown}
	}
	return &Fact{Detail: Suspect{Suspect: own}, Strength: Strong, Blames: api.FaultWorkload}
}

func possibleSuspect(p *evidence.Pod, c *cause.Cause) *Fact {
	if death, _ := c.NodeDeath(); death.Record != nil {
		if own, ok := ownEntry(p, death.Record.PossibleSuspects); ok {
			return &Fact{Detail: PossibleSuspect{Suspect: own}}
		}
	}
	return nil
}

func ownEntry(p *evidence.Pod, suspects []api.Suspect) (api.Suspect, bool) {
	if i := slices.IndexFunc(suspects, func(s api.Suspect) bool { return s.Workload == p.Lost.Workload() }); i >= 0 {
		return suspects[i], true
	}
	return api.Suspect{}, false
}

func thenRejected(_ *evidence.Pod, c *cause.Cause) *Fact {
	death, _ := c.NodeDeath()
	if death.ThenRejected == nil {
		return nil
	}
	return &Fact{Detail: ThenRejected{Reason: death.ThenRejected.Reason, Message: death.ThenRejected.Message}}
}

func belongsToNode(p *evidence.Pod, c *cause.Cause) *Fact {
	leaving := p.Node == nil || evidence.Emptier(p.Node) != ""
	removed := c.Code == api.EvictedByAPI || c.Code == api.Deleted
	withNode := c.Code == api.NodeLost || c.Code == api.NodeShutdown || removed && leaving
	if !withNode || c.Routine || !podstate.BelongsToNode(p.Pod) {
		return nil
	}
	return &Fact{Detail: BelongsToNode{}}
}

// nodeFault blames the node only for a fault that the agent has tied to this container's process or volume. Dropped packets
// do not tell who filled the conntrack table, and nearly all of them are sent again.
func nodeFault(p *evidence.Pod, c *cause.Cause) *Fact {
	fault := c.Run.Exit.GetFacts().GetNodeFault()
	if fault == nil || !failed(c) {
		return nil
	}
	own := fault.GetTie() == api.TieProcess && kernellog.ByApplication(fault.GetKind())
	f := &Fact{
		Detail: NodeFault{Fault: fault, Node: p.Spec.NodeName, Own: own},
		Age:    milliseconds(fault.GetMillisecondsBefore()), Recorded: &epitaphv1.Facts{NodeFault: fault},
	}
	tied := fault.GetTie() == api.TieProcess || fault.GetTie() == api.TieVolume
	if tied && !kernellog.IsCleanUp(fault.GetKind()) {
		f.Strength = Strong
	}
	if f.Strength == Strong && !own {
		f.Blames = api.FaultNode
	}
	return f
}
