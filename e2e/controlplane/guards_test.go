//go:build lab

package controlplane

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// emptyCluster is for the tests that count nodes or records.
func emptyCluster(t *testing.T) {
	lab.Check(t, lab.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	lab.Run(t, "kubectl", "delete", "--raw", "/apis/epitaph.dev/v1alpha1/nodeepitaphs")
}

func demandSpared(t *testing.T, n *node, pod *corev1.Pod, why string) {
	t.Helper()
	n.arm(t)
	n.panic(t)
	if r := lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated).Record; !strings.Contains(r.OutcomeReason, why) {
		t.Errorf("got %+v", r)
	}
	lab.AwaitVerdict(t, demandUnharmed(t, n, pod).Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
}

func TestAStormStopsAtTheBudget(t *testing.T) {
	emptyCluster(t)
	stop := startAggregator(t, defaultBudget...)
	const fleet, storm, budget = 50, 15, 5
	nodes := make([]*node, fleet)
	pods := make([]*corev1.Pod, fleet)
	for i := range nodes {
		nodes[i] = newNode(t, func(n *corev1.Node) { n.Spec.Unschedulable = i%2 == 1 })
		if i <= storm { // tainting is an action too
			pods[i] = nodes[i].runPod(t, "work", kept)
			nodes[i].ebpf = i%4 < 2
			nodes[i].arm(t)
		}
	}
	for _, n := range nodes[:storm] {
		n.panic(t)
	}
	lab.AwaitMetric(t, metricsAddress, "epitaph_panics_over_budget_total", storm-budget)
	lab.Eventually(t, func() error {
		finished := 0.0
		for _, count := range lab.Metrics(t, metricsAddress, "epitaph_panics_total") {
			finished += count
		}
		return lab.Unless(finished == storm, "%v sequences have finished", finished)
	})
	acted := 0
	for i, n := range nodes[:storm] {
		if lab.Records(t, n.name)[0].Record.Outcome == api.OutcomeAnnotated {
			demandUnharmed(t, n, pods[i])
			lab.AwaitEvent(t, n.name, "PanicBudgetSpent")
		} else {
			acted++
		}
	}
	if acted != budget {
		t.Errorf("acted on %d nodes", acted)
	}
	stop(syscall.SIGTERM)
	startAggregator(t, append(defaultBudget, "--node-record-max-count=8")...)
	demandSpared(t, nodes[storm], pods[storm], "the budget is spent")
	lab.Eventually(t, func() error {
		if got := strings.Fields(lab.Run(t, "kubectl", "get", "nodeepitaphs", "-o", "jsonpath={.items[*].record.outcome}")); len(got) != 8 || strings.Count(fmt.Sprint(got), "Annotated") != 8-budget {
			return fmt.Errorf("trimming left %v", got)
		}
		return nil
	})
}

func TestThePauseAndTheOptOut(t *testing.T) {
	startAggregator(t, "--on-panic=taint")
	out := newNode(t, func(n *corev1.Node) { n.Labels[api.LeaveAloneLabel] = "true" })
	demandSpared(t, out, out.runPod(t, "work"), api.LeaveAloneLabel)
	signedOut := newNode(t, func(n *corev1.Node) { n.Labels[api.LeaveAloneLabel] = "true" })
	signedOut.ebpf = true
	demandSpared(t, signedOut, signedOut.runPod(t, "work"), api.LeaveAloneLabel)

	lab.Run(t, "kubectl", "-n", lab.Namespace, "create", "configmap", api.PauseConfigMap)
	t.Cleanup(func() { lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "configmap", api.PauseConfigMap) })
	lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base")
	for _, ebpf := range []bool{false, true} {
		n := newNode(t)
		n.ebpf = ebpf
		demandSpared(t, n, n.runPod(t, "work"), api.PauseConfigMap)
	}
}

func TestAnObserverCannotAct(t *testing.T) {
	lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/overlays/observe")
	t.Cleanup(func() { lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base") })
	awaitDenied(t, "epitaph-aggregator", "delete pods", "create pods --subresource=eviction", "delete nodes", "patch nodes",
		"patch nodes --subresource=status")
	startAggregator(t, lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "deployment", "epitaph-aggregator", "-o",
		"jsonpath={.spec.template.spec.containers[0].args[1]}"))
	n := newNode(t)
	demandSpared(t, n, n.runPod(t, "work"), "would be Deleted")
}

// Left to itself, the controller manager waits six minutes, which is longer than this test does.
func TestVolumesAreReleased(t *testing.T) {
	startAggregator(t)
	attached := func(t *testing.T, n *node, _ *corev1.Pod) {
		lab.Apply(t, strings.ReplaceAll(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: NAME}, spec: {
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: lab.epitaph.dev, volumeHandle: NAME}, claimRef: {namespace: default, name: NAME}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: NAME}, spec: {accessModes: [ReadWriteOnce], volumeName: NAME, resources: {requests: {storage: 1Gi}}}}`, "NAME", n.name))
		lab.Run(t, "kubectl", "wait", "--for=jsonpath={.status.phase}=Bound", "--timeout=5m", "pvc/"+n.name)
		n.runPod(t, "database", func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: n.name},
			}}}
		})
		var attachment string
		find := func(want bool) func() error {
			return func() error {
				attachment = lab.Run(t, "kubectl", "get", "volumeattachments", "-o",
					`jsonpath={.items[?(@.spec.nodeName=="`+n.name+`")].metadata.name}`)
				return lab.Unless((attachment != "") == want, "the attachment is %q", attachment)
			}
		}
		lab.Eventually(t, find(true))
		// The CSI driver and the kubelet would do these.
		lab.Run(t, "kubectl", "patch", "volumeattachment", attachment, "--subresource=status", "-p", `{"status": {"attached": true}}`)
		lab.AwaitNode(t, n.name, func(node *corev1.Node) bool { return len(node.Status.VolumesAttached) > 0 })
		lab.Run(t, "kubectl", "patch", "node", n.name, "--subresource=status", "-p",
			`{"status": {"volumesInUse": ["kubernetes.io/csi/lab.epitaph.dev^`+n.name+`"]}}`)
		n.arm(t)
		n.panic(t)
		lab.Eventually(t, find(false))
	}
	managed := func(n *corev1.Node) {
		n.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
	}
	parallel(t, "from a deleted Node", attached, managed)
	cordoned := func(n *corev1.Node) { n.Spec.Unschedulable = true }
	parallel(t, "from a tainted Node", attached, managed, cordoned)
	parallel(t, "from one that keeps a workflow's pod", func(t *testing.T, n *node, pod *corev1.Pod) {
		step := n.runPod(t, "step", workflowStep)
		attached(t, n, pod)
		if step = lab.AwaitPod(t, step.Name, lab.InPhase(corev1.PodFailed)); step.DeletionTimestamp != nil {
			t.Errorf("got %+v", step)
		}
	}, managed, cordoned)
}
