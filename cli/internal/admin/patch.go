package admin

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// patchBetween returns a strategic merge patch that makes one version of an object into the other, and fails with a
// conflict if the object has changed. An update would drop the fields that are newer than this plugin.
func patchBetween[T metav1.Object](before, after T) ([]byte, error) {
	version := before.GetResourceVersion()
	before.SetResourceVersion("") // so that the difference has it
	defer before.SetResourceVersion(version)
	old, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	changed, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(old, changed, before)
}

// jsonOperation is one step of a JSON patch.
type jsonOperation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// nodePatch is a JSON patch, which changes single taints. Any merge patch would send them all again.
type nodePatch []jsonOperation

// newNodePatch begins one that fails with a conflict if the Node has changed.
func newNodePatch(node *corev1.Node) nodePatch {
	return nodePatch{{"replace", "/metadata/resourceVersion", encode(node.ResourceVersion)}}
}

func (p *nodePatch) add(path string, value json.RawMessage) {
	*p = append(*p, jsonOperation{"add", path, value})
}

func (p *nodePatch) remove(path string) { *p = append(*p, jsonOperation{Op: "remove", Path: path}) }

func encode[T string | corev1.Taint | nodePatch](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // none of these has a field that can fail
	return encoded
}
