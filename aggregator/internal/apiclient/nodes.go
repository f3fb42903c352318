package apiclient

import (
	"context"
	"encoding/json"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node reads a Node.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return orNil(c.builtIn.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
}

// NodeLease reads the Lease that a node's kubelet renews.
func (c *Client) NodeLease(ctx context.Context, node string) (*coordinationv1.Lease, error) {
	return orNil(c.builtIn.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, node, metav1.GetOptions{}))
}

// Each write below succeeds only if the Node has not changed since it was read.

type nodeTaints struct {
	Taints []corev1.Taint `json:"taints"`
}

type nodeVolumes struct {
	VolumesInUse []corev1.UniqueVolumeName `json:"volumesInUse"`
}

type nodePatch struct {
	Metadata patchMeta    `json:"metadata"`
	Spec     *nodeTaints  `json:"spec,omitempty"`
	Status   *nodeVolumes `json:"status,omitempty"`
}

func (c *Client) patchNode(ctx context.Context, node *corev1.Node, patch nodePatch, subresources ...string) (*corev1.Node, error) {
	patch.Metadata.UID = node.UID
	patch.Metadata.ResourceVersion = node.ResourceVersion
	encoded, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.builtIn.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, encoded, metav1.PatchOptions{}, subresources...)
}

// PatchNode adds annotations to a Node and replaces its taints.
func (c *Client) PatchNode(
	ctx context.Context, node *corev1.Node, annotations map[string]string, taints []corev1.Taint,
) (*corev1.Node, error) {
	return c.patchNode(ctx, node, nodePatch{Metadata: patchMeta{Annotations: setting(annotations)}, Spec: &nodeTaints{taints}})
}

// LabelNode adds labels to a Node and replaces its taints.
func (c *Client) LabelNode(ctx context.Context, node *corev1.Node, labels map[string]string, taints []corev1.Taint) error {
	_, err := c.patchNode(ctx, node, nodePatch{Metadata: patchMeta{Labels: labels}, Spec: &nodeTaints{taints}})
	return err
}

// RemoveFromNode removes annotations.
func (c *Client) RemoveFromNode(ctx context.Context, node *corev1.Node, annotations []string) error {
	_, err := c.patchNode(ctx, node, nodePatch{Metadata: patchMeta{Annotations: removing(annotations)}})
	return err
}

// ReleaseVolumes reports, on behalf of a dead kubelet, that nothing is mounted.
// The attach/detach controller remembers a
// deleted Node's volumes as mounted, and would wait six minutes before it detached them.
func (c *Client) ReleaseVolumes(ctx context.Context, node *corev1.Node) (*corev1.Node, error) {
	if len(node.Status.VolumesInUse) == 0 {
		return node, nil
	}
	return c.patchNode(ctx, node, nodePatch{Status: &nodeVolumes{}}, "status")
}

// DeleteNode deletes a Node.
func (c *Client) DeleteNode(ctx context.Context, node *corev1.Node) error {
	return c.builtIn.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
	})
}
