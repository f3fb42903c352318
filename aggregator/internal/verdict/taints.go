package verdict

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// removal is what a taint says of why a node is being emptied.
type removal struct {
	initiator string
	// reclaim is set where the cloud takes the machine away. It is a sentence, with a place for the node's name.
	reclaim string
}

const terminationHandler = "aws-node-termination-handler"

var removals = map[string]removal{
	"karpenter.sh/disrupted":         {initiator: "karpenter"},
	"karpenter.sh/disruption":        {initiator: "karpenter"},
	"ToBeDeletedByClusterAutoscaler": {initiator: "cluster-autoscaler"},

	terminationHandler + "/asg-lifecycle-termination": {initiator: terminationHandler},
	terminationHandler + "/spot-itn":                  {terminationHandler, "The cloud was reclaiming node %s, a spot instance."},
	terminationHandler + "/scheduled-maintenance":     {terminationHandler, "The cloud had scheduled maintenance of node %s."},
	"cloud.google.com/impending-node-termination":     {"gke", "The cloud was about to stop node %s, for maintenance or as a spot instance."},
}

// nodeInitiator names whoever is emptying a node.
func nodeInitiator(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	for _, taint := range node.Spec.Taints {
		if r, known := removals[taint.Key]; known {
			return r.initiator
		}
	}
	if node.Spec.Unschedulable {
		return "drain"
	}
	return ""
}

// ReclaimSentence says that the cloud is taking a machine away, or is empty.
func ReclaimSentence(node string, taints []corev1.Taint) string {
	for _, taint := range taints {
		if format := removals[taint.Key].reclaim; format != "" {
			return fmt.Sprintf(format, node)
		}
	}
	return ""
}

// addReclaim puts the emptying of such a machine down to the node, since no operator chose it.
func (v *Verdict) addReclaim(node *corev1.Node) {
	emptying := slices.Contains([]api.ReasonCode{api.EvictedByAPI, api.Deleted, api.TaintEviction, api.NodeShutdown}, v.Code)
	if node == nil || !emptying || v.Routine {
		return
	}
	if sentence := ReclaimSentence(node.Name, node.Spec.Taints); sentence != "" {
		v.add("%s", sentence)
		v.setFault(api.FaultNode)
		v.basis = append(v.basis, "reclaim")
	}
}

func hasEvictingTaint(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute })
}

// ExplainsDeletion reports whether a Node shows why pods may be deleted from it. It can be nil.
func ExplainsDeletion(node *corev1.Node) bool {
	return nodeInitiator(node) != "" || hasEvictingTaint(node)
}

// untolerated returns the node's NoExecute taint that the pod does not tolerate for ever.
func untolerated(pod *corev1.Pod, node *corev1.Node) (corev1.Taint, bool) {
	if node == nil {
		return corev1.Taint{}, false
	}
	temporary := func(t corev1.Toleration) bool { return t.TolerationSeconds != nil }
	permanent := slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), temporary)
	evicts := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	const compareNumbers = false // the operators Lt and Gt are alpha
	return corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, permanent, evicts, compareNumbers)
}

// nodeFailures are the taints that say that a node has failed.
var nodeFailures = map[string]string{
	corev1.TaintNodeUnreachable:  "was unreachable",
	corev1.TaintNodeNotReady:     "was not ready",
	corev1.TaintNodeOutOfService: "was marked out of service",
}

func tainted(pod *corev1.Pod, node *corev1.Node) Verdict {
	evicted := func(fault api.Fault, format string, args ...any) Verdict {
		v := newVerdict(api.TaintEviction, "controller-manager", "Evicted because node %s %s.", pod.Spec.NodeName, fmt.Sprintf(format, args...))
		v.Fault = fault
		return v
	}
	taint, found := untolerated(pod, node)
	switch {
	case !found: // an operator may have set it, or the node's failure
		return evicted(api.FaultUnknown, "had a NoExecute taint, which the pod does not tolerate")
	case nodeFailures[taint.Key] != "":
		return evicted(api.FaultNode, "%s for longer than the pod tolerates (%s)", nodeFailures[taint.Key], taint.ToString())
	}
	return evicted(api.FaultOperator, "has the taint %s, which the pod does not tolerate", taint.ToString())
}
