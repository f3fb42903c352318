//go:build lab

package controlplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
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

// storeReleased stores a failed pod's record and its last words, as 377a3b1 did.
func storeReleased(t *testing.T, namespace, name, job string, died time.Time) {
	t.Helper()
	create := func(resource, body string) (created metav1.PartialObjectMetadata) {
		answer, err := lab.Client.CoreV1().RESTClient().Post().AbsPath("/apis", api.GroupVersion.String()).Namespace(namespace).Resource(resource).
			SetHeader("Content-Type", "application/json").SetHeader("Accept", "application/json").Body([]byte(body)).DoRaw(t.Context())
		lab.Check(t, errors.Join(err, json.Unmarshal(answer, &created)))
		return created
	}
	record := create("podepitaphs", fmt.Sprintf(`{"apiVersion": "epitaph.dev/v1alpha1", "kind": "PodEpitaph", "metadata": {"name": %[1]q}, "record": {
		"podName": %[1]q, "podUID": %[1]q, "nodeName": "gone", "owner": {"apiVersion": "batch/v1", "kind": "Job", "name": %[2]q, "uid": %[2]q},
		"time": %[3]q, "reasonCode": "Crashed", "reason": "It crashed.", "caller": "kernel", "fault": "Workload", "retryable": "unknown",
		"requests": {"cpu": "1"}, "ranSeconds": 3600, "evidence": "Complete", "hasLastWords": true}}`, name, job, died.UTC().Format(time.RFC3339)))
	create("podlastwords", fmt.Sprintf(`{"apiVersion": "epitaph.dev/v1alpha1", "kind": "PodLastWords", "words": {"container": "main", "log": ["bye"]},
		"metadata": {"name": %[1]q, "ownerReferences": [{"apiVersion": "epitaph.dev/v1alpha1", "kind": "PodEpitaph", "name": %[1]q, "uid": %[2]q}]}}`,
		name, record.UID))
}

func awaitPlugin(t *testing.T, want string, args ...string) {
	t.Helper()
	lab.Eventually(t, func() error {
		got, err := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", args...)
		return lab.Unless(err == nil && strings.Contains(got, want), "%v: got %s, %v", args, got, err)
	})
}

func names(t *testing.T, resource, namespace string) []string {
	return strings.Fields(lab.Run(t, "kubectl", "get", resource, "-n", namespace, "-o", "jsonpath={.items[*].metadata.name}"))
}

func TestABurstIsCountedAndLeavesNothingToTheGarbageCollector(t *testing.T) {
	const steady, burst, limit = 40, 300, 60
	lab.Run(t, "kubectl", "delete", "podepitaphs", "--all", "-A", "--wait=false")
	newNamespace(t, "steady")
	newNamespace(t, "burst")
	for i := range steady {
		storeReleased(t, "steady", fmt.Sprint("steady-", i), "hourly", time.Now().Add(time.Duration(i-steady)*time.Hour))
	}
	for i := range burst {
		storeReleased(t, "burst", fmt.Sprint("burst-", i), "storm", time.Now().Truncate(time.Hour))
	}
	changes, err := lab.Client.CoreV1().RESTClient().Get().AbsPath("/apis", api.GroupVersion.String(), "namespaces/burst/podlastwords").
		SetHeader("Accept", "application/json").Param("watch", "true").Stream(t.Context())
	lab.Check(t, err)
	defer changes.Close()
	stream := json.NewDecoder(changes)
	awaitDeletions := func(count int) {
		timer := time.AfterFunc(2*lab.WaitLimit, func() { _ = changes.Close() })
		defer timer.Stop()
		for count > 0 {
			var change struct {
				Type   string
				Object api.PodLastWords
			}
			lab.Check(t, stream.Decode(&change))
			if change.Type != "DELETED" {
				continue
			}
			count--
			if len(change.Object.OwnerReferences) > 0 {
				t.Fatalf("%s was left to the garbage collector", change.Object.Name)
			}
		}
	}
	const sums = "-ojsonpath={.total.deaths} {.total.cpuHours} {.range};"
	want := fmt.Sprint(burst, " ", burst, " ;")
	stored := time.Now().Truncate(time.Second).Add(time.Second)

	t.Log("the leader is killed once it has begun to delete")
	stop := startAggregator(t, fmt.Sprint("--record-max-count=", limit))
	lab.Eventually(t, func() error { return lab.Unless(len(names(t, "podepitaphs", "burst")) < burst, "nothing is trimmed") })
	stop(syscall.SIGKILL)
	t.Logf("%d records are left", len(names(t, "podepitaphs", "burst")))
	awaitPlugin(t, want, "report", "-n", "burst", sums)
	startAggregator(t, fmt.Sprint("--record-max-count=", limit))
	awaitDeletions(steady + burst - limit)
	awaitPlugin(t, want, "report", "-n", "burst", sums)
	lab.Eventually(t, func() error { // the pods that earlier tests have left may get records too, and the burst makes room for them
		records, words := names(t, "podepitaphs", "burst"), names(t, "podlastwords", "burst")
		all := strings.Fields(lab.Run(t, "kubectl", "get", "podepitaphs", "-A", "-o", "name"))
		right := len(all) <= limit && len(records) > 0 && slices.Equal(records, words)
		return lab.Unless(right, "got %d in all, the records %v, and the last words %v", len(all), records, words)
	})
	if got := len(names(t, "podepitaphs", "steady")); got != steady {
		t.Errorf("the steady namespace has %d records", got)
	}

	t.Log("last words lose their owner, and follow a record that a user deletes")
	lab.Eventually(t, func() error {
		owners := lab.Run(t, "kubectl", "get", "podlastwords", "-A", "-o", "jsonpath={.items[*].metadata.ownerReferences}")
		return lab.Unless(owners == "", "got the owners %s", owners)
	})
	lab.Run(t, "kubectl", "-n", "steady", "delete", "podepitaph", "steady-0")
	lab.Run(t, "kubectl", "-n", "steady", "wait", "--for=delete", "--timeout=1m", "podlastwords/steady-0")

	t.Log("neither the trimmer's writes nor a user's label replay a death")
	lab.Run(t, "kubectl", "-n", "burst", "label", "podepitaphs", "--all", "record=seen")
	w := lab.WatchFor(t, lab.HostIP, lab.WatcherToken(t, "burst", "burst"), &epitaphv1.WatchRequest{Namespace: "burst", Since: timestamppb.New(stored)})
	lab.Eventually(t, func() error {
		responses, _ := w.Responses()
		return lab.Unless(len(responses) > 0, "no response")
	})
	if replayed := w.Matching(func(*epitaphv1.Event) bool { return true }); len(replayed) > 0 {
		t.Errorf("got %v", replayed)
	}
}

func TestWhyAnswersWhereAQuotaRefusesTheRecord(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	inNamespace := newNamespace(t, "rationed")
	lab.Run(t, "kubectl", "-n", "rationed", "create", "quota", "none", "--hard=count/podepitaphs.epitaph.dev=0")
	lab.Run(t, "kubectl", "-n", "rationed", "create", "rolebinding", "reader", "--clusterrole=view", "--user=reader")
	lab.Run(t, "kubectl", "-n", "rationed", "wait", "--for=jsonpath={.status.hard}", "quota/none")
	lab.Apply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: shop, namespace: rationed}, spec: {selector: {matchLabels: {app: shop}},
  template: {metadata: {labels: {app: shop}}, spec: {nodeName: `+n.name+`, containers: [{name: main, image: x}]}}}}`)
	var looping *corev1.Pod
	lab.Eventually(t, func() error {
		pods, err := lab.Client.CoreV1().Pods("rationed").List(t.Context(), metav1.ListOptions{})
		if err != nil || len(pods.Items) == 0 {
			return fmt.Errorf("no pod: %w", err)
		}
		looping = &pods.Items[0]
		return nil
	})
	runOutOfMemory(t, a, looping, 0)
	failed := n.runPod(t, "failed", inNamespace)
	crash(t, a, failed)
	for subject, want := range map[string]string{
		looping.Name: "ContainerOOM (a restart)", "deployment/shop": "ContainerOOM: 1 pod", "-lapp=shop": "ContainerOOM: 1 pod", failed.Name: "SIGSEGV",
	} {
		awaitPlugin(t, want, "why", subject, "-n", "rationed", "--as=reader")
	}
	lost := lab.Metric(t, metricsAddress, `epitaph_pod_records_lost_total{cause="refused"}`)
	if records := names(t, "podepitaphs", "rationed"); lost < 2 || len(records) > 0 {
		t.Errorf("%v records are counted as refused, and there are %v", lost, records)
	}
}

// runOutOfMemory ends one run of a pod's container, which then waits for the next. It returns that end.
func runOutOfMemory(t *testing.T, a *agent, pod *corev1.Pod, restarts int32) corev1.ContainerState {
	t.Helper()
	id := fmt.Sprint(restarts, containerID(pod))
	exit := segfault(pod)
	exit.GetContainerExit().ContainerId = id
	exit.GetContainerExit().ExitCode = 137
	exit.GetContainerExit().FatalSignal = &epitaphv1.Signal{
		Number: 9, Origin: epitaphv1.Origin_ORIGIN_KERNEL, OomKill: &epitaphv1.OOMKill{Scope: epitaphv1.OOMScope_OOM_SCOPE_CONTAINER},
	}
	a.report(t, 100+uint64(restarts), exit)
	ended := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: 137, Reason: "OOMKilled", ContainerID: "containerd://" + id, StartedAt: metav1.Now(), FinishedAt: metav1.Now(),
	}}
	patchStatus(t, pod, corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{
		Name: "main", ContainerID: "containerd://" + id, RestartCount: restarts, LastTerminationState: ended,
		State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}})
	a.awaitAcks(t, 100+uint64(restarts), 1)
	return ended
}

func TestADeletedPodsRecordKeepsItsCrashLoop(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	a.keepBeating(t)
	pod := n.runPod(t, "looping", newNamespace(t, "looped"), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	runOutOfMemory(t, a, pod, 0)
	ended := runOutOfMemory(t, a, pod, 1)
	before := lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, "memory").Record
	if stored := lab.PodRecords(t, "record.podUID="+string(pod.UID))[0]; !api.StoredAt(&stored).After(stored.CreationTimestamp.Time) {
		t.Errorf("the second restart does not count as stored: %v", stored.ManagedFields)
	}
	lab.Run(t, "kubectl", "-n", "looped", "delete", "pod", pod.Name, "--wait=false")
	patchStatus(t, pod, corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{
		Name: "main", ContainerID: ended.Terminated.ContainerID, RestartCount: 1, State: ended,
	}}})
	awaitPlugin(t, "Then:      Deleted", "why", pod.Name, "-n", "looped")
	lab.Run(t, "kubectl", "-n", "looped", "delete", "pod", pod.Name, "--force")
	after := lab.AwaitRecord(t, pod, api.ContainerOOM, api.FaultWorkload, "memory").Record
	if after.Reason != before.Reason || after.Advice != before.Advice {
		t.Errorf("it was %+v, and is %+v", before, after)
	}
	awaitPlugin(t, "ContainerOOM Deleted 2 1;", "report", "-n", "looped", "-ojsonpath={.causes[*].reasonCode} {.causes[*].deaths};")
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
