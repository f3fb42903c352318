//go:build lab

package controlplane

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/fakeapi"
)

// guardedWrites makes each kind of write that fencing relies on, with right and with stale preconditions. It returns
// the answers.
func guardedWrites(t *testing.T, client kubernetes.Interface) (answers []string) {
	ctx := t.Context()
	nodes, pods := client.CoreV1().Nodes(), client.CoreV1().Pods("default")
	note := func(what string, err error) {
		answers = append(answers, fmt.Sprint(what, ": ", err == nil, " ", apierrors.ReasonForError(err)))
	}
	patchOf := func(uid types.UID, version string) []byte {
		return fmt.Appendf(nil, `{"metadata": {"uid": %q, "resourceVersion": %q, "annotations": {"n": "%d"}}}`, uid, version, len(answers))
	}

	node, err := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "compared"}}, metav1.CreateOptions{})
	lab.Check(t, err)
	_, err = nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "compared"}}, metav1.CreateOptions{})
	note("create a Node again", err)
	_, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patchOf(node.UID, ""), metav1.PatchOptions{})
	note("patch it", err)
	_, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patchOf(node.UID, node.ResourceVersion), metav1.PatchOptions{})
	note("patch an old version", err)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	note("update an old version", err)
	note("delete an old version", nodes.Delete(ctx, node.Name, *metav1.NewRVDeletionPrecondition(node.ResourceVersion)))
	note("delete another Node", nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions("other")))

	pod, err := pods.Create(ctx, lab.NewPod("compared", node.Name, ""), metav1.CreateOptions{})
	lab.Check(t, err)
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patchOf(pod.UID, ""), metav1.PatchOptions{}, "status")
	note("patch a pod", err)
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patchOf("other", ""), metav1.PatchOptions{}, "status")
	note("patch another pod", err)
	_, err = pods.Patch(ctx, pod.Name, types.StrategicMergePatchType,
		patchOf(pod.UID, pod.ResourceVersion), metav1.PatchOptions{}, "status")
	note("patch an old version", err)
	note("delete another pod", pods.Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions("other")))
	note("delete it gracefully", pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(30)))
	_, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
	note("get it", err)
	note("delete it at once", pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	_, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
	note("get it", err)
	note("delete the Node", nodes.Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID))))
	return answers
}

func TestTheSimulatedAPIServerAnswersAsTheRealOne(t *testing.T) {
	fake := &fakeapi.Client{Server: fakeapi.New()}
	got := guardedWrites(t, kubernetes.NewForConfigOrDie(fake.Config()))
	if want := guardedWrites(t, lab.Client); !slices.Equal(got, want) {
		t.Errorf("got:\n%s\n\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
