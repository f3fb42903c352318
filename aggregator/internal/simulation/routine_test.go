package simulation

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
)

// demandSilence lets every wait of the aggregator's pass first.
func (w *world) demandSilence(podRecords int) {
	time.Sleep(5 * time.Minute)
	w.do(func() {
		events := fakeapi.List[*corev1.Event](w.api, "events")
		records := fakeapi.List[*api.PodEpitaph](w.api, "podepitaphs")
		count := w.metric("epitaph_pod_terminations_total")
		quiet := len(events)+len(w.nodeRecords()) == 0 && len(records) == podRecords && count == 0
		w.demand(unless(quiet, "got the Events %v, the records %v and %v, and the count %v", events, records, w.nodeRecords(), count))
	})
}

// drain leaves a machine with only a DaemonSet's pod.
func (w *world) drain(m *machine) {
	for _, pod := range m.pods() {
		fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodSucceeded
			pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: m.containers[pod.UID].terminated(0, "Completed")}
		})
	}
	w.addPod("daemon", m, corev1.RestartPolicyAlways, metav1.OwnerReference{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "daemon"})
	m.editNode(func(n *corev1.Node) { n.Spec.Unschedulable = true })
}

func TestADrainedNodeIsNoDeath(t *testing.T) {
	for name, then := range map[string]func(*machine){
		"removed":  (*machine).deleteNode,
		"rebooted": func(m *machine) { m.powerOn(0) },
	} {
		story(t, name, func(w *world, m *machine) {
			w.do(func() { w.drain(m) })
			time.Sleep(time.Minute)
			w.do(m.powerOff)
			time.Sleep(20 * time.Second)
			w.do(func() { then(m) })
			w.demandSilence(0)
		})
	}
}

func TestAFirstInstallAnnouncesNoOldDeath(t *testing.T) {
	simulate(t, 1, func(w *world) {
		died := metav1.Now()
		w.do(func() {
			for i, status := range []corev1.PodStatus{
				{Reason: "OutOfcpu", Message: "Pod was rejected: no room"},
				{Reason: "Evicted", Message: "The node was low on resource: memory. ", ContainerStatuses: []corev1.ContainerStatus{{
					Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}},
				}}},
				{ContainerStatuses: []corev1.ContainerStatus{{
					Name: "main", State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, FinishedAt: died}},
				}}},
			} {
				status.Phase = corev1.PodFailed
				w.api.Put("pods", &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("old-", i)},
					Spec:       corev1.PodSpec{NodeName: "node-0", RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main"}}},
					Status:     status,
				})
			}
		})
		time.Sleep(21 * 24 * time.Hour)
		w.start(1, 1)
		w.demandSilence(3)
		w.do(func() {
			for _, e := range fakeapi.List[*api.PodEpitaph](w.api, "podepitaphs") {
				w.demand(unless(e.Record.Time.Equal(&died), "%s is dated %s", e.Name, e.Record.Time))
			}
			w.demand(unless(w.metric("epitaph_pod_verdicts_total") == 0, "old deaths are counted"))
		})
	})
}

func TestTheCloudsControllerIsNamed(t *testing.T) {
	for name, uidOf := range map[string]func(*corev1.Node) corev1.ObjectReference{
		"by cloud-node-lifecycle-controller": func(n *corev1.Node) corev1.ObjectReference {
			return corev1.ObjectReference{Kind: "Node", Name: n.Name, UID: n.UID}
		},
		"from the cluster while": func(n *corev1.Node) corev1.ObjectReference {
			return corev1.ObjectReference{Kind: "Node", Name: n.Name, UID: "an earlier one's"}
		},
	} {
		story(t, name, func(w *world, m *machine) {
			var pod *corev1.Pod
			w.do(func() {
				pod = m.jobPod()
				w.api.Put("events", &corev1.Event{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "e"}, InvolvedObject: uidOf(m.node()), Reason: "DeletingNode",
				})
				m.powerOff()
				m.deleteNode()
			})
			w.awaitVerdict(pod, api.NodeLost, api.FaultNode, name)
		})
	}
}
