//go:build lab

package controlplane

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const panicLine = "Kernel panic - not syncing: simulated"

var nodeCount atomic.Int32

// secrets has each one that a node was given.
var secrets sync.Map

var portInALog = regexp.MustCompile(`local port \d`)

func demandNoSecret(t *testing.T, where, content string) {
	t.Helper()
	holds := portInALog.MatchString(content)
	for secret := range secrets.Range {
		holds = holds || strings.Contains(content, secret.(string))
	}
	if holds {
		t.Errorf("%s holds a secret:\n%s", where, content)
	}
}

// node is a Node with a Lease, and the token of an agent's pod on it.
type node struct {
	name, address, bootID, token string
	aggregator                   string // the address that it talks to
	// ebpf has it panic by that channel. keys are those of its last stream, which was in keyBoot.
	ebpf bool
	// byPort gives it a kernel without userdata.
	byPort  bool
	keys    *epitaphv1.BootKeys
	keyBoot string
}

func (n *node) object() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name, Labels: map[string]string{corev1.LabelHostname: n.name, "pool": "batch"}},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: n.address}},
			NodeInfo:  corev1.NodeSystemInfo{BootID: n.bootID, SystemUUID: n.name, KernelVersion: "6.12.0-sim"},
		},
	}
}

func newNode(t *testing.T, changes ...func(*corev1.Node)) *node {
	t.Helper()
	number := nodeCount.Add(1)
	n := &node{name: fmt.Sprint("sim", number), address: fmt.Sprint("10.82.", number/200,
		".", number%200+1), bootID: "boot-1", aggregator: lab.HostIP}
	object := n.object()
	for _, change := range changes {
		change(object)
	}
	_, err := lab.Client.CoreV1().Nodes().Create(t.Context(), object, metav1.CreateOptions{})
	lab.Check(t, err)
	// A short Lease keeps the long challenge short.
	_, err = lab.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: n.name},
		Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(10)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{})
	lab.Check(t, err)

	pod := lab.NewPod("agent-"+n.name, n.name, "")
	pod.Namespace = lab.Namespace
	pod.Spec.ServiceAccountName = "epitaph-agent"
	pod.Finalizers = []string{"test.epitaph.dev/keep"} // so that the token outlives a panic
	pod = lab.Create(t, pod)
	n.token = lab.Token(t, lab.Namespace, "epitaph-agent", authnv1.TokenRequestSpec{
		Audiences:      []string{wire.Audience},
		BoundObjectRef: &authnv1.BoundObjectReference{Kind: "Pod", APIVersion: "v1", Name: pod.Name, UID: pod.UID},
	})
	return n
}

// containerID is what the node's runtime calls a pod's container.
func containerID(pod *corev1.Pod) string { return strings.ReplaceAll(string(pod.UID), "-", "") }

// setStatus does what a kubelet would.
func setStatus(t *testing.T, pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	t.Helper()
	patchStatus(t, pod, corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{
		{Name: "main", ContainerID: "containerd://" + containerID(pod), State: state},
	}})
}

func patchStatus(t *testing.T, pod *corev1.Pod, status corev1.PodStatus) {
	t.Helper()
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": status})
	lab.Check(t, err)
	_, err = lab.Client.CoreV1().Pods(pod.Namespace).Patch(t.Context(), pod.Name,
		types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	lab.Check(t, err)
}

func setRunning(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	setStatus(t, pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}})
}

func setFailed(t *testing.T, pod *corev1.Pod, code int32) {
	t.Helper()
	setStatus(t, pod, corev1.PodFailed, corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error", ContainerID: "containerd://" + containerID(pod)},
	})
}

func (n *node) runPod(t *testing.T, name string, changes ...func(*corev1.Pod)) *corev1.Pod {
	t.Helper()
	pod := lab.NewPod(name+"-"+n.name, n.name, "")
	for _, change := range changes {
		change(pod)
	}
	pod = lab.Create(t, pod)
	setRunning(t, pod)
	return pod
}

// udp sends a datagram from the node's address.
func (n *node) udp(t *testing.T, port int, datagram string) {
	t.Helper()
	lab.Netconsole(t, n.address, port, n.aggregator, datagram)
}

// kernelSays sends a record as the node's kernel would.
func (n *node) kernelSays(t *testing.T, priority int, text string) {
	t.Helper()
	record := fmt.Sprintf("%d,77,1500000,-;%s\n", priority, text)
	if !n.byPort {
		record += " epitaph=" + n.keys.GetSecret() + "\n"
	}
	n.udp(t, n.port(), record)
}

// port is the one that its netconsole sends from. Before its first stream it has only the kernel's default.
func (n *node) port() int {
	if n.byPort {
		return int(n.keys.GetSourcePort())
	}
	return cmp.Or(int(n.keys.GetUserdataPort()), 6665)
}

func (n *node) panic(t *testing.T) {
	t.Helper()
	if !n.ebpf {
		n.kernelSays(t, 0, panicLine)
		return
	}
	for _, frame := range n.lastGasp() {
		n.udp(t, 999, frame)
	}
}

func (n *node) setLeaseDuration(t *testing.T, seconds int) {
	t.Helper()
	lab.Run(t, "kubectl", "-n", corev1.NamespaceNodeLease, "patch", "lease", n.name,
		"-p", fmt.Sprintf(`{"spec": {"leaseDurationSeconds": %d}}`, seconds))
}

// refuseConnections gives the node's address a live TCP stack, with no kubelet.
func (n *node) refuseConnections(t *testing.T) {
	lab.Run(t, "ip", "address", "add", n.address+"/32", "dev", "lo")
}

func (n *node) keepRenewingLease(t *testing.T) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		leases := lab.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if lease, err := leases.Get(ctx, n.name, metav1.GetOptions{}); err == nil {
				lease.Spec.RenewTime = new(metav1.NowMicro())
				_, _ = leases.Update(ctx, lease, metav1.UpdateOptions{})
			}
		}
	})
	return stop
}
