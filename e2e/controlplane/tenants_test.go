//go:build lab

package controlplane

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

func TestWhatTheRoleEditCanWriteIsOnlyAClaim(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	pod := n.runPod(t, "tenant")
	lab.Run(t, "kubectl", "create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
	lab.Eventually(t, func() error {
		_, err := lab.Try(nil, "kubectl", "--as=tenant", "annotate", "pod", pod.Name,
			api.PodCodeAnnotation+"=NodeKernelPanic", api.PodReasonAnnotation+"=Innocent.", api.PodRetryableAnnotation+"=true")
		return err
	})
	forged := fmt.Sprintf(`{"status": {"conditions": [{"type": %q, "status": "True"}]}}`, api.VerdictCondition)
	lab.Check(t, lab.Fails("is forbidden", "kubectl", "--as=tenant", "patch", "pod", pod.Name, "--subresource=status", "-p", forged))

	event := fmt.Sprintf(`{apiVersion: v1, kind: Event, metadata: {name: %[1]s}, reason: Preempting, source: {component: kubelet},
		involvedObject: {kind: Pod, namespace: default, name: %[1]s, uid: %[2]s}}`, pod.Name, pod.UID)
	_, err := lab.Try(strings.NewReader(event), "kubectl", "--as=tenant", "create", "-f", "-")
	lab.Check(t, err)

	crash(t, a, pod)
	lab.AwaitRecord(t, pod, api.Crashed, api.FaultWorkload, crashReason)
	lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return p.Annotations[api.PodCodeAnnotation] == string(api.Crashed) })
}

func TestAFreeRetryIsCountedInTheConfigMap(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	n.keepRenewingLease(t)
	n.connect(t)
	pod := n.runJob(t, "counted")
	patchStatus(t, pod, corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Preempting"})
	lab.Eventually(t, func() error {
		saved, err := lab.Try(nil, "kubectl", "-n", lab.Namespace, "get", "configmap", api.RetriesConfigMap, "-o", "jsonpath={.data}")
		return lab.Unless(strings.Contains(saved, string(pod.OwnerReferences[0].UID)), "got %q, %v", saved, err)
	})
}
