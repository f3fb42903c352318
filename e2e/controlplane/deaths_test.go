//go:build lab

package controlplane

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (n *node) runJob(t *testing.T, name string) *corev1.Pod {
	t.Helper()
	pod := lab.StartJob(t, name, "nodeName: "+n.name)
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "job", name, "--wait=false") })
	setRunning(t, pod)
	return pod
}

// reboot does what a kubelet does first in a new boot.
func (n *node) reboot(t *testing.T) (dead string) {
	t.Helper()
	dead, n.bootID = n.bootID, n.bootID+"1"
	now := time.Now().Add(time.Second).UTC().Format(time.RFC3339)
	lab.Run(t, "kubectl", "patch", "node", n.name, "--subresource=status", "-p",
		`{"status": {"nodeInfo": {"bootID": "`+n.bootID+`"}, "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "`+now+`"}]}}`)
	return dead
}

func setLost(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	setStatus(t, pod, corev1.PodFailed, corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: 255, Reason: "Unknown", ContainerID: "containerd://" + containerID(pod), FinishedAt: metav1.Now(),
	}})
}

// register makes a deleted node's Node again, as its kubelet would.
func (n *node) register(t *testing.T) {
	t.Helper()
	_, err := lab.Client.CoreV1().Nodes().Create(t.Context(), n.object(), metav1.CreateOptions{})
	lab.Check(t, err)
}

func TestSilence(t *testing.T) {
	emptyCluster(t)
	startAggregator(t)
	first := newNode(t)
	second := newNode(t)
	hushSecond := second.keepRenewingLease(t)
	job := first.runJob(t, "patient")
	plain := first.runPod(t, "plain")
	lab.AwaitPod(t, job.Name, lab.Retryable(corev1.ConditionTrue))
	lab.AwaitPod(t, plain.Name, lab.Retryable(""))

	t.Log("with two of two nodes silent, nothing more is marked")
	hushSecond()
	lab.AwaitMetric(t, metricsAddress, "epitaph_nodes_silent", 2)
	other := second.runJob(t, "unmarked")
	lab.AwaitPod(t, other.Name, lab.InPhase(corev1.PodRunning))
	witness := newNode(t) // its silence takes several of the aggregator's rounds
	lab.AwaitMetric(t, metricsAddress, "epitaph_nodes_silent", 3)
	if pod := demandUnharmed(t, second, other); !lab.Retryable("")(pod) {
		t.Errorf("got %+v", pod.Status)
	}

	t.Log("a return in the same boot withdraws the mark")
	witness.keepRenewingLease(t)
	first.keepRenewingLease(t)
	first.connect(t)
	lab.AwaitPod(t, job.Name, lab.Retryable(""))

	t.Log("a reboot costs no retry")
	lab.AwaitPod(t, other.Name, lab.Retryable(corev1.ConditionTrue))
	second.keepRenewingLease(t)
	dead := second.reboot(t)
	setLost(t, other)
	lab.AwaitJobPod(t, "unmarked", func(p *corev1.Pod) bool { return p.UID != other.UID })
	lab.AwaitDeath(t, second.name, dead, api.NodeRebooted, api.OutcomeAnnotated)
	lab.AwaitVerdict(t, other.Name, api.NodeRebooted, "unknown", api.RetryableTrue, `^Node sim\d+ rebooted while this pod ran`)

	t.Log("pstore raises the verdict")
	second.connect(t).send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_PreviousBoot{PreviousBoot: &epitaphv1.PreviousBoot{
		BootId: dead, Ended: timestamppb.Now(),
		PstoreLog: fmt.Sprintf("<6>[1.000000] local port %d\n<0>[2.000000] %s\n", second.port(), panicLine),
	}}})
	r := lab.AwaitDeath(t, second.name, dead, api.NodeKernelPanic, api.OutcomeAnnotated)
	demandNoSecret(t, "the record", r.KernelLog)
	if r.Proof != api.ProofPstore || lab.Node(t, second.name) == nil {
		t.Errorf("got %+v", r)
	}
	lab.AwaitRecord(t, other, api.NodeKernelPanic, api.FaultNode, panicReason)
}

func TestDeathsWithoutALastGasp(t *testing.T) {
	startAggregator(t)
	parallel(t, "an oops and silence, and then a return", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.kernelSays(t, 2, "kernel BUG at mm/slub.c:1!")
		n.kernelSays(t, 4, "RIP: 0010:kfree+0x1/0x2")
		if r := lab.AwaitDeath(t, n.name, n.bootID, api.NodeKernelPanic, api.OutcomeAnnotated); !r.Inferred || r.Function != "kfree" {
			t.Errorf("got %+v", r)
		}
		n.keepRenewingLease(t)
		n.connect(t)
		lab.AwaitDeath(t, n.name, n.bootID, api.Unknown, api.OutcomeCancelled)
		lab.AwaitNode(t, n.name, func(node *corev1.Node) bool { return node.Annotations[api.NodeReasonAnnotation] == "" })
		if pod := demandUnharmed(t, n, pod); len(pod.Annotations) > 0 {
			t.Errorf("the pod got %v", pod.Annotations)
		}
	})
	parallel(t, "an oops and silence, and then a reboot", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.kernelSays(t, 2, "kernel BUG at mm/slub.c:1!")
		lab.AwaitOutcome(t, n.name, api.OutcomeAnnotated)
		n.reboot(t)
		setLost(t, pod)
		lab.AwaitVerdict(t, pod.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, "so a panic is inferred")
	})
	parallel(t, "a Node that something else deletes, of a machine that lives", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.remove(t)
		lab.AwaitDeath(t, n.name, n.bootID, api.NodeLost, api.OutcomeAnnotated)
		if lost := lab.AwaitVerdict(t, pod.Name, api.NodeLost, "unknown", api.RetryableTrue, "was removed from the cluster"); lost.Status.Phase != corev1.PodRunning {
			t.Errorf("PodGC came first: %+v", lost.Status)
		}
		n.register(t)
		n.keepRenewingLease(t)
		n.connect(t)
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return len(p.Annotations) == 0 })
	})
	t.Run("a drained node is no death", func(t *testing.T) {
		t.Parallel()
		drained := newNode(t)
		busy := newNode(t)
		busy.runPod(t, "work")
		busy.arm(t)
		drained.remove(t)
		busy.remove(t)
		lab.AwaitOutcome(t, busy.name, api.OutcomeAnnotated)
		if records := lab.Records(t, drained.name); len(records) > 0 {
			t.Errorf("got %+v", records)
		}
	})
}

// remove waits first until the aggregator has seen the Node.
func (n *node) remove(t *testing.T) {
	t.Helper()
	n.connect(t)
	lab.Run(t, "kubectl", "delete", "node", n.name)
}

func TestAReturningMachine(t *testing.T) {
	startAggregator(t)
	parallel(t, "gets its labels and taints back", func(t *testing.T, n *node, _ *corev1.Pod) {
		lab.Run(t, "kubectl", "label", "node", n.name, "team=ads")
		lab.Run(t, "kubectl", "taint", "node", n.name, "gpu=true:NoSchedule")
		n.arm(t)
		n.panic(t)
		demandDeleted(t, n)
		n.bootID = "boot-2"
		n.register(t)
		lab.AwaitEvent(t, n.name, "LabelsOrTaintsLost")
		lab.Restore(t, n.name, "restored the label team=ads\nrestored the taint gpu=true:NoSchedule\n")
		lab.Restore(t, n.name, "lacks nothing")
		if node := lab.Node(t, n.name); node.Labels["team"] != "ads" || !hasTaint(node, "gpu") {
			t.Errorf("got %+v", node)
		}
	})
	parallel(t, "loses our taint", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		demandTainted(t, n, pod, "cordon")
		n.keepRenewingLease(t)
		n.reboot(t)
		lab.AwaitNode(t, n.name, func(node *corev1.Node) bool {
			return !hasTaint(node, corev1.TaintNodeOutOfService) && node.Spec.Unschedulable
		})
	}, func(n *corev1.Node) { n.Spec.Unschedulable = true })
}

// bind schedules a pod to the node, and starts it.
func (n *node) bind(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	lab.Check(t, lab.Client.CoreV1().Pods(pod.Namespace).Bind(t.Context(), &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: n.name},
	}, metav1.CreateOptions{}))
	setRunning(t, pod)
}

func TestAJobThatKillsNodesIsStopped(t *testing.T) {
	emptyCluster(t)
	startAggregator(t)
	for range 7 {
		newNode(t)
	}
	// The test is the scheduler, and takes the Job's pods in turn.
	pod := lab.StartJob(t, "killer", "schedulerName: none")
	for death := 1; death <= 3; death++ {
		n := newNode(t)
		pod = lab.AwaitJobPod(t, "killer", func(p *corev1.Pod) bool { return p.Spec.NodeName == "" })
		n.bind(t, pod)
		bystander := n.runPod(t, "bystander", kept)
		n.arm(t)
		n.panic(t)
		if r := demandDeleted(t, n); (len(r.Suspects) == 1) != (death == 3) || !strings.HasPrefix(r.Signature, "other/") {
			t.Errorf("death %d: got %+v", death, r)
		}
		demandFailed(t, bystander)
	}
	lab.AwaitRecord(t, pod, api.NodeKernelPanic, api.FaultWorkload, `Job "killer" is a suspect: it was running on 3 nodes`)
	lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=5m", "job/killer")
}
