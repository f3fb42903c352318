package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// kubelet leaves Nodes, Leases and pods as the real one does, which e2e/scenarios and e2e/verdicts test against.
type kubelet struct {
	kubeletDue time.Time
	// kubeletUp says that it has registered in this boot. It does that only once, so a Node that is deleted stays away.
	kubeletUp  bool
	renewed    time.Time
	containers map[types.UID]*container // by pod
}

// container is the latest run of a pod's only container.
type container struct {
	id, boot string
	started  metav1.Time
	// exit is set once it has ended by itself.
	exit *corev1.ContainerStateTerminated
}

const (
	renewInterval = 10 * time.Second
	// The node controller calls a silent node's state unknown, and PodGC deletes the pods of a missing one.
	unknownAfter, orphanedAfter = 50 * time.Second, time.Minute
)

// tick is one second of the kubelets and the controller manager.
func (w *world) tick() {
	for _, m := range w.machines {
		m.syncKubelet()
		m.syncControllers()
	}
	for _, r := range w.replicas {
		if r.process != nil {
			w.demand(r.process.watchdog.Check())
		}
	}
}

func (m *machine) syncKubelet() {
	if !m.reachesAPI() || time.Now().Before(m.kubeletDue) {
		return
	}
	if !m.kubeletUp {
		m.register()
	}
	node := m.node()
	if node == nil {
		return
	}
	if kube.Condition(node, corev1.NodeReady).Status != corev1.ConditionTrue {
		m.setReady(node.DeepCopy(), corev1.ConditionTrue)
	}
	if time.Since(m.renewed) >= renewInterval {
		m.renewLease()
	}
	for _, pod := range m.pods() {
		m.syncPod(pod)
	}
	if m.spool == nil && !time.Now().Before(m.agentDue) {
		m.startAgent()
	}
}

func (m *machine) register() {
	node := cmp.Or(m.node().DeepCopy(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name}})
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.ip.String()}}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: m.boot, SystemUUID: m.name, KernelVersion: "6.12.0"}
	if m.channel == bySourcePort {
		node.Status.NodeInfo.KernelVersion = "6.1.0"
	}
	m.setReady(node, corev1.ConditionTrue)
	m.kubeletUp = true
	m.renewed = time.Now().Add(m.w.between(0, time.Second) - renewInterval)
}

func (m *machine) setReady(node *corev1.Node, status corev1.ConditionStatus) {
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastHeartbeatTime: metav1.Now()}}
	m.w.api.Put("nodes", node)
}

func (m *machine) lease() *coordinationv1.Lease {
	return fakeapi.Get[*coordinationv1.Lease](m.w.api, "leases", corev1.NamespaceNodeLease, m.name)
}

func (m *machine) renewLease() {
	m.renewed = time.Now()
	m.w.api.Put("leases", &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: m.name},
		Spec:       coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())},
	})
}

func (m *machine) pods() []*corev1.Pod {
	return slices.DeleteFunc(m.w.pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != m.name })
}

// runsPod reports whether a pod's container runs in the present boot.
func (m *machine) runsPod(pod *corev1.Pod) bool {
	c := m.containers[pod.UID]
	return c != nil && c.boot == m.boot && c.exit == nil && !wire.Finished(pod)
}

func (m *machine) runningPods() []*corev1.Pod {
	return slices.DeleteFunc(m.pods(), func(pod *corev1.Pod) bool { return !m.runsPod(pod) })
}

func (m *machine) syncPod(pod *corev1.Pod) {
	c := m.containers[pod.UID]
	switch {
	case wire.Finished(pod), pod.Annotations[corev1.MirrorPodAnnotationKey] != "":
	case c == nil:
		m.startContainer(pod, nil)
	case c.exit != nil:
		m.reportEnd(pod, c.exit)
	case c.boot != m.boot: // containerd makes up this code for a container that it finds dead
		m.reportEnd(pod, c.terminated(255, "Unknown"))
	case pod.DeletionTimestamp != nil:
		m.reportEnd(pod, c.terminated(143, "Error"))
		m.w.api.Remove("pods", m.w.pod(pod.Name))
	}
}

func (c *container) terminated(code int32, reason string) *corev1.ContainerStateTerminated {
	return &corev1.ContainerStateTerminated{
		ContainerID: "containerd://" + c.id, ExitCode: code, Reason: reason, StartedAt: c.started, FinishedAt: metav1.Now(),
	}
}

func (m *machine) startContainer(pod *corev1.Pod, last *corev1.ContainerStateTerminated) {
	c := &container{id: fmt.Sprintf("%012d-container", m.w.api.Version()), boot: m.boot, started: metav1.Now()}
	m.containers[pod.UID] = c
	fakeapi.Edit(m.w.api, "pods", pod, func(pod *corev1.Pod) {
		status := corev1.ContainerStatus{Name: "main", ContainerID: "containerd://" + c.id}
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: c.started}
		if last != nil {
			status.LastTerminationState.Terminated = last
			status.RestartCount = pod.Status.ContainerStatuses[0].RestartCount + 1
		} else {
			pod.Status.StartTime = &c.started
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
		}
		pod.Status.Phase = corev1.PodRunning
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
	})
}

func (m *machine) reportEnd(pod *corev1.Pod, end *corev1.ContainerStateTerminated) {
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && pod.DeletionTimestamp == nil {
		m.startContainer(pod, end)
		return
	}
	fakeapi.Edit(m.w.api, "pods", pod, func(pod *corev1.Pod) {
		pod.Status.Phase = corev1.PodFailed
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: end}
	})
}

// crash is a segfault, which the agent sees if it runs.
func (m *machine) crash(pod *corev1.Pod) {
	c := m.containers[pod.UID]
	c.exit = c.terminated(139, "Error")
	m.w.crashes[pod.UID] = &crash{name: pod.Name, machine: m, seen: m.spool != nil}
	m.report(pod, &epitaphv1.Event{Kind: &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{
		ContainerId: c.id, ExitCode: 139, Process: &epitaphv1.Process{Name: "app"},
		FatalSignal: &epitaphv1.Signal{Number: 11, Origin: epitaphv1.Origin_ORIGIN_KERNEL},
	}}})
	m.w.note("%s crashes; its agent runs: %v", pod.Name, m.spool != nil)
}

// report spools an event if the agent runs. pod may be nil.
func (m *machine) report(pod *corev1.Pod, event *epitaphv1.Event) {
	event.Time = timestamppb.Now()
	if pod != nil {
		event.Pod = &epitaphv1.PodRef{Uid: string(pod.UID)}
	}
	if m.spool != nil {
		m.spool.Append(event)
	}
}

// removeFinished deletes a pod as a Job's cleaner would. An agent that sees that spools the pod, unless it has its verdict.
func (m *machine) removeFinished(pod *corev1.Pod) {
	m.w.api.Remove("pods", pod)
	seen := m.spool != nil && m.reachesAPI()
	if seen && podstate.NeedsTombstone(pod) {
		m.spool.AppendGone(podstate.Tombstone(podstate.Trim(pod, nil), podstate.History{}))
	}
	if c := m.w.crashes[pod.UID]; c != nil {
		c.tombstone = seen
	}
}
