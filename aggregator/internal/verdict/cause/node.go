package cause

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// What happens to a pod's node.
type (
	// NodeDeath is a panic, a reboot or the Node's removal, as the code says.
	NodeDeath struct {
		detail
		Node, Message, RemovedBy string
		Inferred                 bool
		// Record is nil where no NodeEpitaph tells of it.
		Record *api.NodeRecord `json:"-"`
		// ThenRejected is what the kubelet said when it came back.
		ThenRejected *Rejection
		// Fenced says that the handling of the panic stores this verdict.
		Fenced bool `json:"-"`
	}
	// DrainedReboot is the reboot of a cordoned node, under a pod that a drain has to leave.
	DrainedReboot struct {
		detail
		Node string
	}
)

// NodeDeath returns that detail, if the pod died with its node.
func (c *Cause) NodeDeath() (NodeDeath, bool) {
	death, ok := c.Detail.(NodeDeath)
	return death, ok
}

// Time is zero without a record.
func (d NodeDeath) Time() time.Time {
	if d.Record == nil {
		return time.Time{}
	}
	return d.Record.Time.Time
}

// OfNode is the cause for a pod that is known to have died with the node in its evidence.
func OfNode(p *evidence.Pod, stage podstate.Stage) *Cause {
	return ofNodeRecord(p.Death, NodeDeath{}).at(stage)
}

func ofNodeRecord(r *api.NodeRecord, death NodeDeath) *Cause {
	death.Record = r
	death.Node = r.NodeName
	switch r.ReasonCode {
	case api.NodeLost:
		death.RemovedBy = r.RemovedBy
		return nodeLost(death)
	case api.NodeRebooted:
		return &Cause{Code: api.NodeRebooted, Caller: unknown, Detail: death}
	default:
		death.Message = r.Message
		death.Inferred = r.Inferred
		c := &Cause{Code: api.NodeKernelPanic, Caller: kernel, Detail: death}
		if !r.Inferred {
			c.Basis = podstate.Basis{podstate.BasisPanic}
		}
		return c
	}
}

func nodeLost(death NodeDeath) *Cause {
	c := &Cause{Code: api.NodeLost, Caller: cmp.Or(death.RemovedBy, unknown), Detail: death}
	if isPerson(death.RemovedBy) && death.RemovedBy != evidence.CloudNodeController {
		c.Blames = api.FaultOperator
	}
	return c
}

// nodeDied finds a pod that ends because its node died.
func nodeDied(p *evidence.Pod) *Cause {
	r := p.Death
	if r == nil || !p.DeletedAt.IsZero() && p.DeletedAt.Before(r.Time.Time) {
		return nil
	}
	ends := p.Over() || p.DeletionTimestamp != nil || r.ReasonCode == api.NodeLost && r.Returned == nil
	failedAlone := func(run evidence.Run) bool { return run.FailsPod() && !run.DiedWithNode() }
	endsPod := func(run evidence.Run) bool { return run.DiedWithNode() && (ends || run.FailsPod()) }
	if p.Any(failedAlone) || !p.Any(endsPod) {
		return nil
	}
	return ofNodeRecord(r, NodeDeath{Fenced: r.Acted != nil && r.Outcome != api.OutcomeCancelled && r.Outcome != api.OutcomeAnnotated})
}

// orphaned finds a pod whose Node is gone. The pod garbage collector fails it before it deletes it.
func orphaned(p *evidence.Pod) *Cause {
	if p.Disruption().Reason != byPodGC || p.Any(evidence.Run.FailsPod) {
		return nil
	}
	return nodeLost(NodeDeath{Node: p.Spec.NodeName})
}

func runDiedWithNode(r evidence.Run) *Cause {
	if !r.DiedWithNode() {
		return nil
	}
	return ofNodeRecord(r.Pod.Death, NodeDeath{})
}

// rebootedAfterDrain finds a run that a drain had to leave, and that was gone when its node came back.
func rebootedAfterDrain(r evidence.Run) *Cause {
	node := r.Pod.Node
	if node == nil || !node.Spec.Unschedulable || !podstate.BelongsToNode(r.Pod.Pod) {
		return nil
	}
	cameBack := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.LastTransitionTime.After(r.Finished())
	})
	askedToStop := evidence.SenderOf(cmp.Or(r.Stop(), r.Exit.GetFatalSignal())).IsRuntime()
	if r.Exit == nil {
		askedToStop = (r.Code() == 143 || r.Code() == 137) && r.Ended.Reason == "Error"
	}
	if !r.EndLost() && (!askedToStop || !cameBack) {
		return nil
	}
	return &Cause{
		Code: api.NodeRebooted, Caller: evidence.Drain, Detail: DrainedReboot{Node: r.Pod.Spec.NodeName},
		Routine: true, Basis: podstate.Basis{podstate.BasisCordon},
	}
}
