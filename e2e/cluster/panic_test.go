//go:build lab

package cluster

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	accepted  = `epitaph_netconsole_datagrams_total{result="accepted"}`
	dismissed = `epitaph_panics_total{outcome="Dismissed"}`
)

func runningOn(node string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node && pod.Status.Phase == corev1.PodRunning }
}

func testFalsePanics(t *testing.T, _ *lab.Watcher) {
	lab.AwaitMetric(t, metrics, "epitaph_netconsole_nodes_armed", 1)
	before := lab.Metric(t, metrics, accepted)
	lab.SSH(t, "node1", "echo '<0>Kernel panic - not syncing: from a process' > /dev/kmsg")
	lab.AwaitMetric(t, metrics, accepted, before+1)

	// The pod borrows the guest's bash for its /dev/udp. Its datagrams leave with the node's address.
	for i, line := range []string{"0,9999,1,-;Kernel panic - not syncing: from a pod", "Kernel panic - not syncing: from a pod"} {
		pod := lab.NewPod(fmt.Sprint("forger-", i),
			"node1", fmt.Sprintf(`chroot /host /bin/bash -c 'echo "%s" > /dev/udp/%s/6666'`, line, aggregatorIP))
		pod.Spec.Volumes = []corev1.Volume{
			{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}},
		}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "host", MountPath: "/host", ReadOnly: true}}
		lab.Create(t, pod)
		lab.AwaitMetric(t, metrics, dismissed, float64(i+1))
	}

	if got := lab.Metric(t, metrics, dismissed); got != 2 {
		t.Errorf("%v lines were taken for claims, want only the pod's two", got)
	}
	node := lab.Node(t, "node1")
	if node == nil || node.Annotations[api.NodeReasonAnnotation] != "" || len(lab.Records(t, "node1")) > 0 {
		t.Fatalf("a false line had an effect: %+v", node)
	}
	if pod := lab.AwaitJobPod(t, "report", runningOn("node1")); pod.DeletionTimestamp != nil || pod.Annotations[api.PodReasonAnnotation] != "" {
		t.Errorf("a false line had an effect: %+v", pod)
	}
}

func testRealPanic(t *testing.T, watcher *lab.Watcher) {
	first := lab.AwaitJobPod(t, "report", runningOn("node1"))
	lab.Run(t, "kubectl", "patch", "pod", first.Name, "-p", `{"metadata": {"finalizers": ["test.epitaph.dev/keep"]}}`)
	secret := strings.TrimSpace(lab.SSH(t, "node1", "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; cat /sys/kernel/config/netconsole/epitaph/userdata/epitaph/value"))
	shown := lab.SSH(t, "node1", "for page in pods disk signals events sources; do busybox wget -qO- 127.0.0.1:9473/debug/$page; done") +
		lab.Run(t, "kubectl", "-n", lab.Namespace, "logs", "-l", "app.kubernetes.io/name=epitaph", "--tail=-1")
	lab.Panic(t, "node1")

	stored := lab.AwaitOutcome(t, "node1", api.OutcomeDeleted)
	r := stored.Record
	if r.ReasonCode != api.NodeKernelPanic || r.Proof != api.ProofUserdata || r.Message != "sysrq triggered crash" ||
		!strings.HasPrefix(r.KernelRelease, "6.12.") || !strings.Contains(r.KernelLog, "sysrq_handle_crash") ||
		!strings.Contains(r.KernelLog, "from a process") || strings.Contains(r.KernelLog, "from a pod") {
		t.Errorf("got %+v", r)
	}
	if node := lab.Node(t, "node1"); node != nil {
		t.Errorf("the Node is still there: %+v", node)
	}
	lab.AwaitVerdict(t, first.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue,
		`^The kernel of node node1 panicked: "sysrq triggered crash"\.$`)
	event := watcher.Await(t, func(e *epitaphv1.Event) bool { return e.GetNodeVerdict().GetRecord() == stored.Name })
	if len(secret) < 26 || strings.Contains(fmt.Sprint(shown, stored, event), secret) {
		t.Errorf("the secret %q is short, or has leaked", secret)
	}
	lab.AwaitJobPod(t, "report", runningOn("node2"))
}
