//go:build lab

package controlplane

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func newNamespace(t *testing.T, name string) func(*corev1.Pod) {
	lab.Run(t, "kubectl", "create", "namespace", name)
	lab.Run(t, "kubectl", "-n", name, "wait", "--for=create", "serviceaccount/default")
	return func(pod *corev1.Pod) { pod.Namespace = name }
}

func crash(t *testing.T, a *agent, pod *corev1.Pod) {
	t.Helper()
	a.report(t, 0, segfault(pod))
	setFailed(t, pod, 139)
}

func firstPod(t *testing.T, selector string) (pod *corev1.Pod) {
	lab.Eventually(t, func() error {
		pods, err := lab.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil || len(pods.Items) == 0 {
			return fmt.Errorf("no pod with %s: %w", selector, err)
		}
		pod = &pods.Items[0]
		return nil
	})
	return pod
}

func TestAnAbnormalEndOutlivesItsPod(t *testing.T) {
	startAggregator(t, "--cluster-name=lab-7", "--record-labels=team")
	n := newNode(t)
	a := n.connect(t)
	lab.Apply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {team: blue}}, template: {
  metadata: {labels: {team: blue, other: x}}, spec: {nodeName: `+n.name+`, containers: [{name: main, image: x}]}}}}`)
	pod := firstPod(t, "team=blue")
	crash(t, a, pod)
	stored := lab.AwaitRecord(t, pod, api.Crashed, api.FaultWorkload, crashReason)
	lab.AwaitEvent(t, pod.Name, "Crashed")
	lab.AwaitEvent(t, "web", "Crashed")
	lab.Run(t, "kubectl", "delete", "pod", pod.Name)

	r := stored.Record
	if r.Owner.Kind != "Deployment" || fmt.Sprint(r.Labels) != "map[team:blue]" || *r.Containers[0].ExitCode != 139 || r.Containers[0].Signal != "SIGSEGV" {
		t.Errorf("got %+v", r)
	}
	lab.Run(t, "kubectl", "create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer")
	selector := "record.podName=" + pod.Name + ",record.nodeName=" + n.name + ",record.owner.name=web,record.reasonCode=Crashed"
	lab.Eventually(t, func() error {
		table, err := lab.Try(nil, "kubectl", "--as=viewer", "get", "podepitaphs", "--field-selector", selector, "--no-headers")
		if want := []string{stored.Name, pod.Name, "Crashed", "Workload", "unknown", "web", n.name}; err == nil && !strings.HasPrefix(strings.Join(strings.Fields(table), " "), strings.Join(want, " ")) {
			t.Errorf("got the row %q", table)
		}
		return err
	})
	lab.Check(t, lab.Fails("is forbidden", "kubectl", "--as=viewer", "get", "podepitaphs", "-A"))

	var logged []string
	for line := range strings.Lines(current.Log()) {
		var entry struct{ Msg, Cluster, UID, Code string }
		lab.Check(t, json.Unmarshal([]byte(line), &entry))
		if entry.Msg == "pod died" && entry.UID == string(pod.UID) {
			logged = append(logged, entry.Cluster+" "+entry.Code)
		}
	}
	if !slices.Equal(logged, []string{"lab-7 Crashed"}) {
		t.Errorf("the log has %q", logged)
	}
}

func TestANameReusedGetsARecordOfItsOwn(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	first := n.runPod(t, "reused")
	n.awaitCached(t, a)
	lab.Run(t, "kubectl", "delete", "pod", first.Name, "--force")
	second := n.runPod(t, "reused")
	a.report(t, 1, &epitaphv1.Event{Pod: &epitaphv1.PodRef{Uid: string(first.UID)}, Kind: &epitaphv1.Event_ContainerExit{ContainerExit: &epitaphv1.ContainerExit{
		ContainerId: containerID(first), ExitCode: 143,
		StopSignal: &epitaphv1.Signal{Number: 15, Origin: epitaphv1.Origin_ORIGIN_OUTSIDE, Sender: &epitaphv1.Process{Name: "runc"}},
	}}})
	crash(t, a, second)
	lab.AwaitRecord(t, first, api.Deleted, api.FaultOperator, `^Force-deleted, without waiting for its containers to stop\.$`)
	lab.AwaitRecord(t, second, api.Crashed, api.FaultWorkload, crashReason)
	a.awaitAcks(t, 1, 1)
}

func TestARefusedRecordIsCountedAndThePodStillAnnotated(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	pod := n.runPod(t, "doomed", newNamespace(t, "closing"), kept)
	all := lab.Watch(t, lab.HostIP, lab.WatcherToken(t, "closing", "closing"), "closing")
	lab.Run(t, "kubectl", "delete", "namespace", "closing", "--wait=false")
	lab.Eventually(t, func() error {
		return lab.Fails("is being terminated", "kubectl", "-n", "closing", "create", "configmap", "probe", "--dry-run=server")
	})
	crash(t, a, pod)
	all.Await(t, func(e *epitaphv1.Event) bool { return e.GetPodVerdict().GetReasonCode() == "Crashed" })
	code := lab.Run(t, "kubectl", "-n", "closing", "get", "pod", pod.Name, "-o",
		`jsonpath={.metadata.annotations.epitaph\.dev/pod-termination-reason-code}`)
	if refused := lab.Metric(t, metricsAddress, `epitaph_pod_records_refused_total{reason="Forbidden"}`); code != "Crashed" || refused < 1 {
		t.Errorf("the pod has %q, and %v records were refused", code, refused)
	}
}

func TestANoisyNamespacePushesOutOnlyItsOwnRecords(t *testing.T) {
	others := len(lab.PodRecords(t, ""))
	startAggregator(t, fmt.Sprint("--record-max-count=", 2*others+6))
	n := newNode(t)
	a := n.connect(t)
	quiet := n.runPod(t, "quiet", newNamespace(t, "quiet"))
	crash(t, a, quiet)
	lab.AwaitRecord(t, quiet, api.Crashed, api.FaultWorkload, crashReason)
	noisy := newNamespace(t, "noisy")
	for i := range others + 20 {
		pod := n.runPod(t, fmt.Sprint("noisy", i), noisy)
		crash(t, a, pod)
	}
	a.awaitAcks(t, 0, others+21)
	lab.Eventually(t, func() error {
		if count := len(lab.PodRecords(t, "")); count != 2*others+6 {
			return fmt.Errorf("there are %d records", count)
		}
		return nil
	})
	lab.AwaitRecord(t, quiet, api.Crashed, api.FaultWorkload, crashReason)
}

func TestOldRecordsGo(t *testing.T) {
	startAggregator(t, "--record-max-age=1s")
	n := newNode(t)
	a := n.connect(t)
	pod := n.runPod(t, "brief")
	crash(t, a, pod)
	lab.AwaitEvent(t, pod.Name, "Crashed") // which follows the record
	lab.Eventually(t, func() error {
		if records := lab.PodRecords(t, "record.podUID="+string(pod.UID)); len(records) > 0 {
			return fmt.Errorf("the record is still there")
		}
		return nil
	})
}

func TestTitusAnnotations(t *testing.T) {
	startAggregator(t, "--titus-annotations")
	n := newNode(t)
	n.connect(t)
	told := n.runPod(t, "told", kept, func(p *corev1.Pod) {
		p.Annotations = map[string]string{api.TitusPodReasonAnnotation: "bad GPU", api.TitusPodCallerAnnotation: "health-bot"}
	})
	lab.Run(t, "kubectl", "delete", "pod", told.Name, "--wait=false")
	setFailed(t, told, 143)
	a := lab.AwaitVerdict(t, told.Name, api.Deleted, "health-bot", api.RetryableTrue, `health-bot gave the reason "bad GPU"`).Annotations
	if a[api.TitusPodReasonAnnotation] != "bad GPU" || a[api.TitusPodCallerAnnotation] != "health-bot" {
		t.Errorf("another tool's reason was not kept: %v", a)
	}

	pod := n.runPod(t, "work", kept)
	lab.Run(t, "kubectl", "cordon", n.name) // so that the Node stays to be read
	n.arm(t)
	n.panic(t)
	demandTainted(t, n, pod, "cordon")
	a = lab.AwaitPod(t, pod.Name, lab.InPhase(corev1.PodFailed)).Annotations
	if a[api.TitusPodReasonAnnotation] != a[api.PodReasonAnnotation] || a[api.TitusPodCodeAnnotation] != "lost" || a[api.TitusPodCallerAnnotation] != "kernel" {
		t.Errorf("got %v", a)
	}
	if a := lab.Node(t, n.name).Annotations; a[api.TitusNodeReasonAnnotation] != a[api.NodeReasonAnnotation] || a[api.TitusNodeCallerAnnotation] != "kernel" {
		t.Errorf("got %v", a)
	}
}
