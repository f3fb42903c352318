package apiclient

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// NodeReference is a Node as the subject of an Event. The kubelet gives its name as its UID, and kubectl describe looks for that.
func NodeReference(name string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name)}
}

// Each write here holds only if the Node has not changed since it was read.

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

func (w *Writer) patchNode(ctx context.Context, node *corev1.Node, patch nodePatch, subresources ...string) (*corev1.Node, error) {
	patch.Metadata.UID = node.UID
	patch.Metadata.ResourceVersion = node.ResourceVersion
	encoded, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return w.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, encoded, metav1.PatchOptions{}, subresources...)
}

// PatchNode adds annotations to a Node and replaces its taints.
func (w *Writer) PatchNode(ctx context.Context, node *corev1.Node, annotations map[string]string, taints []corev1.Taint) (*corev1.Node, error) {
	return w.patchNode(ctx, node, nodePatch{Metadata: patchMeta{Annotations: setting(annotations)}, Spec: &nodeTaints{taints}})
}

// WithdrawFromNode removes annotations.
func (w *Writer) WithdrawFromNode(ctx context.Context, node *corev1.Node, annotations []string) error {
	_, err := w.patchNode(ctx, node, nodePatch{Metadata: patchMeta{Annotations: removing(annotations)}})
	return err
}

// ReleaseVolumes says for a dead kubelet that it has unmounted everything. The attach/detach controller remembers a
// deleted Node's volumes as mounted, and would wait six minutes before it detached them.
func (w *Writer) ReleaseVolumes(ctx context.Context, node *corev1.Node) (*corev1.Node, error) {
	if len(node.Status.VolumesInUse) == 0 {
		return node, nil
	}
	return w.patchNode(ctx, node, nodePatch{Status: &nodeVolumes{}}, "status")
}

// DeleteNode deletes a Node.
func (w *Writer) DeleteNode(ctx context.Context, node *corev1.Node) error {
	return w.client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
	})
}
