//go:build lab

package controlplane

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
)

// guard has a tenant's policy refuse the aggregator every change to the pods that the returned function marks.
func guard(t *testing.T) func(*corev1.Pod) {
	const policy = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: tenant}, spec: {
  matchConstraints: {objectSelector: {matchLabels: {guarded: "true"}},
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods, pods/status]}]},
  validations: [{message: hands off, expression: "!request.userInfo.username.endsWith('epitaph-aggregator')"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: tenant}, spec: {
  policyName: tenant, validationActions: [Deny]}}`
	lab.Apply(t, policy)
	t.Cleanup(func() {
		lab.Run(t, "kubectl", "delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "tenant")
	})
	guarded := func(pod *corev1.Pod) { pod.Labels = map[string]string{"guarded": "true"} }
	probe := newNode(t).runPod(t, "probe", guarded)
	lab.Eventually(t, func() error {
		return lab.Fails("hands off", "kubectl", asAggregator, "delete", "pod", probe.Name, "--dry-run=server")
	})
	return guarded
}

func awaitStatusSays(t *testing.T, says string) {
	t.Helper()
	lab.Eventually(t, func() error {
		output, err := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", "status", "--aggregator="+lab.HostIP+":9470", "none")
		return lab.Unless(strings.Contains(output, says), "status says %s%v", output, err)
	})
}

func TestATenantsPolicyStopsNoSequence(t *testing.T) {
	startAggregator(t, "--denial-wait=2s")
	guarded := guard(t)
	n := newNode(t)
	refusing := n.runPod(t, "refusing", guarded)
	other := n.runPod(t, "other", kept)
	n.arm(t)
	n.panic(t)
	r := demandDeleted(t, n)
	denied := slices.DeleteFunc(r.Pods, func(p api.LostPod) bool { return p.Denial == "" })
	if len(denied) != 1 || denied[0].UID != refusing.UID || !strings.Contains(denied[0].Denial, "hands off") {
		t.Errorf("got %+v", denied)
	}
	demandFailed(t, other)
	lab.AwaitRecord(t, refusing, api.NodeKernelPanic, api.FaultNode, panicReason)
	awaitStatusSays(t, "A write to the pod default/"+refusing.Name+" was denied")
}

func TestADenialIsToldFromAFullPod(t *testing.T) {
	startAggregator(t)
	guarded := guard(t)
	n := newNode(t)
	a := n.connect(t)
	const denials, full = `epitaph_writes_denied_total{kind="pod"}`, "epitaph_pods_without_room_total"
	stuffed := n.runPod(t, "stuffed", func(p *corev1.Pod) { p.Annotations = map[string]string{"a": strings.Repeat("x", 256<<10-10)} })
	crash(t, a, stuffed)
	lab.AwaitEvent(t, stuffed.Name, "Crashed")
	lab.AwaitMetric(t, metricsAddress, full, 1)
	refusing := n.runPod(t, "refusing", guarded)
	crash(t, a, refusing)
	lab.AwaitEvent(t, refusing.Name, "Crashed")
	lab.AwaitMetric(t, metricsAddress, denials, 1)
	if got := lab.Metric(t, metricsAddress, full); got != 1 {
		t.Errorf("%v pods had no room", got)
	}
	awaitStatusSays(t, "hands off")
	lab.Run(t, "kubectl", "delete", "pod", stuffed.Name, refusing.Name) // each later aggregator would count them again
}

func TestAPanicIsAnnouncedWithoutTheCRD(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	pod := n.runPod(t, "work", kept)
	n.arm(t)
	lab.Run(t, "kubectl", "delete", "crd", "nodeepitaphs.epitaph.dev")
	n.panic(t)
	lab.AwaitEvent(t, n.name, "NodeKernelPanic")
	lab.AwaitMetric(t, metricsAddress, `epitaph_node_verdicts_total{code="NodeKernelPanic"}`, 1)
	demandUnharmed(t, n, pod)
	lab.Run(t, "kubectl", "apply", "-k", lab.Repo+"/deploy/base")
	lab.Run(t, "kubectl", "wait", "--for=condition=Established", "crd/nodeepitaphs.epitaph.dev")
	demandDeleted(t, n)
}

func workflowStep(pod *corev1.Pod) {
	pod.Labels = map[string]string{"workflows.argoproj.io/workflow": "w"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow", Name: "w", UID: "w", Controller: new(true)}}
}

func TestOwnersGetTheirPodsTheirOwnWay(t *testing.T) {
	startAggregator(t)
	parallel(t, "a workflow's step stays, and an executor is not failed", func(t *testing.T, n *node, _ *corev1.Pod) {
		step := n.runPod(t, "step", workflowStep)
		executor := n.runPod(t, "executor", kept, func(p *corev1.Pod) { p.Labels = map[string]string{"spark-role": "executor"} })
		n.arm(t)
		n.panic(t)
		demandDeleted(t, n)
		step = lab.AwaitVerdict(t, step.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
		executor = lab.AwaitVerdict(t, executor.Name, api.NodeKernelPanic, "kernel", api.RetryableTrue, panicReason)
		if step.Status.Phase != corev1.PodFailed || step.DeletionTimestamp != nil || executor.Status.Reason != "" || executor.DeletionTimestamp == nil {
			t.Errorf("got %+v and %+v", step, executor)
		}
		if state := step.Status.ContainerStatuses[0].State; state.Terminated == nil {
			t.Errorf("Argo would wait for a container that is %v", state)
		}
	})
	parallel(t, "Cluster API keeps its machine", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		demandTainted(t, n, pod, "--delete-despite=cluster-api")
	}, func(n *corev1.Node) { n.Annotations = map[string]string{"cluster.x-k8s.io/machine": "m"} })
	parallel(t, "OpenShift keeps its machine", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.arm(t)
		n.panic(t)
		demandTainted(t, n, pod, "--delete-despite=openshift")
	}, func(n *corev1.Node) {
		n.Annotations = map[string]string{"machine.openshift.io/machine": "openshift-machine-api/m"}
	})
}

func evict(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	lab.Check(t, lab.Client.PolicyV1().Evictions(pod.Namespace).Evict(t.Context(), eviction))
}

// Each eviction sets DisruptionTarget, which the example's policy would ignore for ever.
func TestFreeRetriesRunOut(t *testing.T) {
	startAggregator(t, "--free-retries=1")
	n := newNode(t)
	n.keepRenewingLease(t)
	pod := n.runJob(t, "unlucky")
	for _, want := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse} {
		pod = lab.AwaitJobPod(t, "unlucky", func(p *corev1.Pod) bool { return p.DeletionTimestamp == nil })
		setRunning(t, pod)
		evict(t, pod)
		lab.AwaitPod(t, pod.Name, lab.Retryable(want))
		setFailed(t, pod, 143)
	}
	lab.AwaitRecord(t, pod, api.EvictedByAPI, api.FaultOperator, "has had all its free retries")
	lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=1m", "job/unlucky")
}

func TestAJobOnASmallPoolIsNamedAndNotBlamed(t *testing.T) {
	emptyCluster(t)
	startAggregator(t)
	for i := range 96 {
		_, err := lab.Client.CoreV1().Nodes().Create(t.Context(),
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("general-", i)}}, metav1.CreateOptions{})
		lab.Check(t, err)
	}
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "--raw", "/api/v1/nodes") })
	var pool []*node
	for range 4 {
		pool = append(pool, newNode(t, func(n *corev1.Node) { n.Labels["pool"] = "gpu" }))
	}
	// The test is the scheduler. A ReplicaSet would be compared in the same way, but could not fail.
	pod := lab.StartJob(t, "innocent", "schedulerName: none, nodeSelector: {pool: gpu}")
	lab.Run(t, "kubectl", "patch", "job", "innocent", "-p", `{"spec": {"parallelism": 3}}`)
	var r api.NodeRecord
	for _, n := range pool[:3] {
		pod = lab.AwaitJobPod(t, "innocent", func(p *corev1.Pod) bool { return p.Spec.NodeName == "" && p.DeletionTimestamp == nil })
		n.bind(t, pod)
		n.arm(t)
		n.panic(t)
		r = demandDeleted(t, n)
	}
	record := lab.AwaitRecord(t, pod, api.NodeKernelPanic, api.FaultNode, "the cause may be those nodes").Record
	if len(r.Suspects) > 0 || len(r.PossibleSuspects) != 1 || record.Retryable != api.RetryableTrue {
		t.Errorf("got %+v and %+v", r, record)
	}
	lab.Run(t, "kubectl", "delete", "job", "innocent", "--wait=false")
}

func TestOtherSchedulersAreRecognised(t *testing.T) {
	startAggregator(t)
	end := func(t *testing.T, pod *corev1.Pod, code api.ReasonCode, pattern string) {
		t.Helper()
		lab.Run(t, "kubectl", "delete", "pod", pod.Name, "--wait=false")
		setFailed(t, pod, 143)
		lab.AwaitRecord(t, pod, code, api.FaultOperator, pattern)
	}
	parallel(t, "the descheduler", func(t *testing.T, _ *node, pod *corev1.Pod) {
		evict(t, pod)
		lab.Apply(t, fmt.Sprintf(`{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: %s}, eventTime: "2026-01-01T00:00:00.000000Z",
  regarding: {kind: Pod, namespace: default, name: %[1]s, uid: %s}, type: Normal, action: Descheduled, reason: RemoveDuplicates,
  reportingController: sigs.k8s.io.descheduler, reportingInstance: one}`, pod.Name, pod.UID))
		end(t, pod, api.EvictedByAPI, "by the descheduler, for its strategy RemoveDuplicates")
	})
	parallel(t, "Kueue", func(t *testing.T, _ *node, pod *corev1.Pod) {
		patchStatus(t, pod, corev1.PodStatus{Conditions: []corev1.PodCondition{{
			Type: podstate.KueueCondition, Status: corev1.ConditionTrue, Reason: "WorkloadEvictedDueToPreempted", Message: "for quota",
		}}})
		end(t, pod, api.Preempted, `by Kueue: "for quota"`)
	})
}
