//go:build lab

package controlplane

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/e2e/lab"
)

// startReplicaOn does what the scheduler and a kubelet would for a replica that waits.
func startReplicaOn(t *testing.T, n *node) *corev1.Pod {
	t.Helper()
	pods := lab.Client.CoreV1().Pods(lab.Namespace)
	var pod *corev1.Pod
	lab.Eventually(t, func() error {
		waiting, err := pods.List(t.Context(), metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/component=aggregator", FieldSelector: "spec.nodeName=",
		})
		if err != nil || len(waiting.Items) == 0 {
			return lab.Unless(false, "no replica waits: %v", err)
		}
		pod = &waiting.Items[0]
		return pods.Bind(t.Context(), &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: n.name},
		}, metav1.CreateOptions{})
	})
	t.Cleanup(func() {
		lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pod", pod.Name, "--force", "--ignore-not-found")
	})
	patchStatus(t, pod, corev1.PodStatus{
		Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	})
	return pod
}

func TestADrainTakesOneAggregatorAtATimeUnlessThereIsOneNode(t *testing.T) {
	emptyCluster(t)
	lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "pods", "-l", "app.kubernetes.io/component=aggregator", "--force")
	first := startReplicaOn(t, newNode(t))
	awaitEviction := func(allowed bool) {
		t.Helper()
		lab.Eventually(t, func() error {
			eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{
				Namespace: lab.Namespace, Name: first.Name,
			}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}}
			err := lab.Client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(lab.Namespace).Resource("pods").Name(first.Name).SubResource("eviction").
				MaxRetries(0).Body(eviction).Do(t.Context()).Error()
			return lab.Unless(allowed && err == nil || !allowed && err != nil && strings.Contains(err.Error(), "disruption budget"),
				"an eviction gives %v", err)
		})
	}
	awaitEviction(false)
	startAggregator(t)
	awaitEviction(true)

	config := rest.CopyConfig(lab.Config)
	config.Impersonate.UserName = strings.TrimPrefix(asAggregator, "--as=")
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(lab.Namespace).Patch(
		t.Context(), first.Name, types.MergePatchType, []byte(`{"metadata": {"labels": {"app": "bank"}}}`), metav1.PatchOptions{}, "status")
	if err == nil || !strings.Contains(err.Error(), "may change no metadata but annotations") {
		t.Errorf("giving its own pod any label gives %v", err)
	}

	second := newNode(t)
	awaitEviction(false)
	startReplicaOn(t, second)
	awaitEviction(true)
}
