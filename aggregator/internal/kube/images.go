package kube

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// imagesLag is how long after a removal the kubelet may report it: it lists images every 30 s, and reports every 10 s.
const imagesLag = time.Minute

func diskPressure(node *corev1.Node) corev1.NodeCondition {
	return Condition(node, corev1.NodeDiskPressure)
}

func imageBytes(node *corev1.Node) (sum int64) {
	for _, image := range node.Status.Images {
		sum += image.SizeBytes
	}
	return sum
}

// followImages notes the nodes whose images shrink during disk pressure. The kubelet has no Event for a garbage
// collection that succeeds.
func (c *Cache) followImages() error {
	return c.OnNodeChange(func(before, node *corev1.Node) {
		if node == nil {
			c.imagesRemoved.Delete(before.Name)
			return
		}
		if diskPressure(before).Status != corev1.ConditionTrue && diskPressure(node).Status == corev1.ConditionTrue {
			c.imagesRemoved.Delete(before.Name)
		}
		// A kubelet that has just started lists no images at all.
		if imageBytes(node) > 0 && imageBytes(node) < imageBytes(before) && underDiskPressure(node, imagesLag) {
			c.imagesRemoved.Store(node.Name, true)
		}
	})
}

func underDiskPressure(node *corev1.Node, within time.Duration) bool {
	c := diskPressure(node)
	return c.Status == corev1.ConditionTrue || time.Since(c.LastTransitionTime.Time) < within
}

// ImagesRemoved reports whether a node lost images in a disk pressure that lasts, or has just ended.
func (c *Cache) ImagesRemoved(name string) bool {
	_, removed := c.imagesRemoved.Load(name)
	node := c.Node(name)
	return removed && node != nil && underDiskPressure(node, 2*imagesLag)
}
