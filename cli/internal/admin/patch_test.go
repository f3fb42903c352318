package admin

import (
	"encoding/json"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

func decoded[T any](t *testing.T, stored string) *T {
	t.Helper()
	object := new(T)
	if err := json.Unmarshal([]byte(stored), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func demandPatched(t *testing.T, stored string, patched []byte, err error, has, lacks string) {
	t.Helper()
	got := string(patched)
	if err != nil || strings.Count(got, "newer") != strings.Count(stored, "newer") || !strings.Contains(got, has) || strings.Contains(got, lacks) {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestPatchesKeepNewerFieldsOfANode(t *testing.T) {
	const stored = `{"metadata": {"resourceVersion": "7"}, "spec": {"newer": 1, "taints": [
		{"key": "epitaph.dev/panicked"}, {"key": "theirs", "newer": 1}, {"key": "epitaph.dev/restoring"}]}}`
	node := decoded[corev1.Node](t, stored)
	for _, c := range []struct {
		patch      []byte
		has, lacks string
	}{
		{untaintPatch(node), "theirs", "epitaph.dev"},
		{restorePatch(node, map[string]string{"a.b/c": "d"}, []corev1.Taint{{Key: "gpu"}}), `"a.b/c":"d"`, "~1"},
	} {
		patch, err := jsonpatch.DecodePatch(c.patch)
		if err != nil {
			t.Fatal(err)
		}
		patched, err := patch.Apply([]byte(stored))
		demandPatched(t, stored, patched, err, c.has, c.lacks)
	}
}

func TestPatchesKeepNewerFieldsOfPodsAndDaemonSets(t *testing.T) {
	const storedPod = `{"metadata": {"resourceVersion": "7"}, "status": {"newer": 1, "conditions": [
		{"type": "Ready", "newer": 1}, {"type": "epitaph.dev/Retryable"}]}}`
	pod := decoded[corev1.Pod](t, storedPod)
	patch, err := patchBetween(pod, withoutProvisional(pod))
	if err != nil || !strings.Contains(string(patch), `"resourceVersion":"7"`) {
		t.Fatalf("got %s and %v", patch, err)
	}
	patched, err := strategicpatch.StrategicMergePatch([]byte(storedPod), patch, pod)
	demandPatched(t, storedPod, patched, err, "Ready", "Retryable")

	const storedSet = `{"spec": {"newer": 1, "updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"containers": [{"name": "agent", "newer": 1}]}}}}`
	set := decoded[appsv1.DaemonSet](t, storedSet)
	patch, err = patchBetween(set, cleaningAgents(set))
	if err != nil {
		t.Fatal(err)
	}
	patched, err = strategicpatch.StrategicMergePatch([]byte(storedSet), patch, set)
	demandPatched(t, storedSet, patched, err, uninstallFlag, "OnDelete")
}
