package evidence

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// settlesWithin is how long a new node's agents take to set their conditions for the first time.
const settlesWithin = 3 * time.Minute

// ownConditions are Kubernetes' own, and one with which k3s says what a node is.
var ownConditions = []corev1.NodeConditionType{
	corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable, "EtcdIsVoter",
}

// IsProblem holds for a condition that another agent has raised on a running node. node-problem-detector names problems, as in
// KernelDeadlock. The agent of EKS names what is well, as in KernelReady.
func IsProblem(node *corev1.Node, c corev1.NodeCondition) bool {
	if slices.Contains(ownConditions, c.Type) || c.LastTransitionTime.Sub(node.CreationTimestamp.Time) < settlesWithin {
		return false
	}
	name := string(c.Type)
	if strings.HasSuffix(name, "Ready") && !strings.HasSuffix(name, "NotReady") || strings.HasSuffix(name, "Healthy") {
		return c.Status == corev1.ConditionFalse
	}
	return c.Status == corev1.ConditionTrue
}
