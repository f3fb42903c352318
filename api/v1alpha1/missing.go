package v1alpha1

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// transientTaints are the prefixes of taints that tell of a node's state at one time, and that their controllers manage.
var transientTaints = []string{
	"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "epitaph.dev/", "karpenter.sh/",
	"ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler",
}

// Missing returns the labels and taints that the dead node had, and that a Node lacks.
func (r *NodeRecord) Missing(node *corev1.Node) (labels map[string]string, taints []corev1.Taint) {
	labels = map[string]string{}
	for key, value := range r.NodeLabels {
		if _, has := node.Labels[key]; !has {
			labels[key] = value
		}
	}
	for _, taint := range r.NodeTaints {
		transient := slices.ContainsFunc(transientTaints, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
		present := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
		if !transient && !present {
			taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
		}
	}
	return labels, taints
}
