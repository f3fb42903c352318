package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// LocalVolume returns the name of a PersistentVolume that lives on this node, if there is one.
func (c *Cache) LocalVolume(node *corev1.Node) string {
	for _, object := range c.volumes.GetStore().List() {
		if volume := object.(*corev1.PersistentVolume); pinned(volume, node) {
			return volume.Name
		}
	}
	return ""
}

// pinned takes in the volumes of CSI drivers for local disks, whose affinity names the node under a key of their own.
func pinned(volume *corev1.PersistentVolume, node *corev1.Node) bool {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return false
	}
	for _, term := range volume.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, want := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			has := func(value string) bool { return value != "" && slices.Contains(want.Values, value) }
			named := has(node.Name) || has(node.Labels[corev1.LabelHostname])
			if want.Operator == corev1.NodeSelectorOpIn && (named || volume.Spec.Local != nil && has(node.Labels[want.Key])) {
				return true
			}
		}
	}
	return false
}
