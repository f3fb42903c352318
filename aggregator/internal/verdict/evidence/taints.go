package evidence

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Drain stands for whoever has cordoned a node, where no taint names a tool.
const Drain = "drain"

// Reclaim is why a cloud takes a machine away.
type Reclaim int

// The reasons. SpotOrMaintenance is for a cloud that does not tell the two apart.
const (
	NoReclaim Reclaim = iota
	Spot
	Maintenance
	SpotOrMaintenance
)

const terminationHandler = "aws-node-termination-handler"

// removals has what each taint says of why a node is being emptied.
var removals = map[string]struct {
	tool    string
	reclaim Reclaim
}{
	"karpenter.sh/disrupted":         {tool: "karpenter"},
	"karpenter.sh/disruption":        {tool: "karpenter"},
	"ToBeDeletedByClusterAutoscaler": {tool: "cluster-autoscaler"},

	terminationHandler + "/asg-lifecycle-termination": {tool: terminationHandler},
	terminationHandler + "/spot-itn":                  {terminationHandler, Spot},
	terminationHandler + "/scheduled-maintenance":     {terminationHandler, Maintenance},
	"cloud.google.com/impending-node-termination":     {"gke", SpotOrMaintenance},
}

// Emptier names whoever is emptying a node, which may be nil: a tool, Drain or nobody.
func Emptier(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	for _, taint := range node.Spec.Taints {
		if r, known := removals[taint.Key]; known {
			return r.tool
		}
	}
	if node.Spec.Unschedulable {
		return Drain
	}
	return ""
}

// ReclaimIn reads a Node's taints.
func ReclaimIn(taints []corev1.Taint) Reclaim {
	for _, taint := range taints {
		if reclaim := removals[taint.Key].reclaim; reclaim != NoReclaim {
			return reclaim
		}
	}
	return NoReclaim
}

// notices are the reasons of Karpenter's Events on a Node that the cloud is about to take. It sets no taint of its own for that.
var notices = map[string]Reclaim{"SpotInterrupted": Spot, "InstanceUnhealthy": Maintenance}

// IsNotice holds for such an Event.
func IsNotice(event *corev1.Event) bool { return notices[event.Reason] != NoReclaim }

// Reclaim reads the taints of the pod's node, and the notices since the pod was made. Anyone with rights in the namespace
// "default" can make such an Event, so it counts only while Karpenter is removing the node.
func (p *Pod) Reclaim(taints []corev1.Taint) Reclaim {
	byKarpenter := slices.ContainsFunc(taints, func(t corev1.Taint) bool { return removals[t.Key].tool == "karpenter" })
	for _, notice := range p.NodeNotices {
		if byKarpenter && !notice.Last.Before(p.CreationTimestamp.Time) {
			return notices[notice.Reason]
		}
	}
	return ReclaimIn(taints)
}

func hasEvictingTaint(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute })
}

// ExplainsDeletion reports whether a Node shows why pods may be deleted from it. It can be nil.
func ExplainsDeletion(node *corev1.Node) bool { return Emptier(node) != "" || hasEvictingTaint(node) }
