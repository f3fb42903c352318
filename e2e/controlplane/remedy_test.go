//go:build lab

package controlplane

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const gib = 1 << 30

func startRemedies(t *testing.T, flags ...string) (stop func(syscall.Signal)) {
	for _, component := range []string{"evict-culprits", "end-back-off"} {
		rights := lab.Repo + "/deploy/components/" + component + "/rbac.yaml"
		lab.Run(t, "kubectl", "apply", "-f", rights)
		t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "--ignore-not-found", "-f", rights) })
	}
	return startAggregator(t, append(flags, "--evict-culprits", "--end-back-off")...)
}

// troubled is a living node whose agent tells of its disks.
type troubled struct {
	*node
	*agent
}

func newTroubled(t *testing.T) troubled {
	n := newNode(t)
	n.keepRenewingLease(t)
	return troubled{n, n.connect(t).keepBeating(t)}
}

func (n troubled) overLimit(t *testing.T, pods ...*corev1.Pod) {
	status := &epitaphv1.Status{}
	for _, pod := range pods {
		status.Overruns = append(status.Overruns,
			&epitaphv1.Event{Pod: &epitaphv1.PodRef{Uid: string(pod.UID)}, Kind: &epitaphv1.Event_StorageOverrun{
				StorageOverrun: &epitaphv1.StorageUse{Volume: "work", LimitBytes: gib, DeletedOpenBytes: 2 * gib},
			}})
	}
	n.send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: status}})
}

func (n troubled) filledBy(t *testing.T, pod *corev1.Pod) {
	growth := &epitaphv1.Growth{Amount: 40 * gib, PerSecond: gib / 10}
	n.send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: &epitaphv1.Status{Threats: []*epitaphv1.Threat{{
		Filesystem: "nodefs",
		Resource:   wire.Disk, Capacity: 100 * gib, Room: 4 * gib, TimeLeft: durationpb.New(40 * time.Second), Growth: growth,
		PodUid: string(pod.UID), PodGrowth: growth, PodHolding: &epitaphv1.Holding{Held: 43 * gib},
	}}}}})
}

func setReady(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	setRunning(t, pod)
	patchStatus(t, pod, corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}})
	return pod
}

func (n troubled) deploy(t *testing.T, replicas int, annotations string) []*corev1.Pod {
	lab.Apply(t, fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: %[2]d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}, annotations: {%[3]s}}, spec: {nodeName: %[1]s, containers: [{name: main, image: x}]}}}}`, n.name, replicas, annotations))
	pods := n.awaitReplicas(t, replicas, 0)
	for _, pod := range pods {
		setReady(t, pod)
	}
	return pods
}

// awaitReplicas returns the pods, the terminating ones first. There may never be more of those than wanted.
func (n troubled) awaitReplicas(t *testing.T, living, terminating int) (pods []*corev1.Pod) {
	t.Helper()
	lab.Eventually(t, func() error {
		list, err := lab.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + n.name})
		lab.Check(t, err)
		var others []*corev1.Pod
		for pods = nil; len(list.Items) > 0; list.Items = list.Items[1:] {
			if pod := &list.Items[0]; pod.DeletionTimestamp != nil {
				pods = append(pods, pod)
			} else {
				others = append(others, pod)
			}
		}
		pods = append(pods, others...)
		if len(pods)-len(others) > terminating {
			t.Fatalf("%d pods are terminating", len(pods)-len(others))
		}
		return lab.Unless(len(others) == living && len(pods) == living+terminating, "%d of %d pods live", len(others), len(pods))
	})
	return pods
}

func awaitRemedied(t *testing.T, pod *corev1.Pod, pattern string) *corev1.Pod {
	t.Helper()
	lab.AwaitVerdict(t, pod.Name, api.Remedied, "epitaph", api.RetryableFalse, pattern)
	return lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil })
}

func demandUntouched(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	for _, pod := range pods {
		pod, err := lab.Client.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		lab.Check(t, err)
		if pod.DeletionTimestamp != nil || pod.Annotations[api.PodReasonAnnotation] != "" || podstate.Condition(pod, corev1.DisruptionTarget).Type != "" {
			t.Errorf("the pod is %+v", pod)
		}
	}
}

// awaitTold waits until Epitaph has told of a try so many times.
func awaitTold(t *testing.T, pod *corev1.Pod, reason, part string, times int32) {
	t.Helper()
	lab.Eventually(t, func() error {
		events, err := lab.Client.CoreV1().Events(pod.Namespace).List(t.Context(), metav1.ListOptions{
			FieldSelector: "reason=" + reason + ",involvedObject.name=" + pod.Name,
		})
		lab.Check(t, err)
		return lab.Unless(slices.ContainsFunc(events.Items,
			func(e corev1.Event) bool { return strings.Contains(e.Message, part) && e.Count >= times }), "got %+v", events.Items)
	})
}

func remedy(t *testing.T, name string, test func(*testing.T, troubled)) {
	t.Run(name, func(t *testing.T) { t.Parallel(); test(t, newTroubled(t)) })
}

func TestTheEvictorsGuards(t *testing.T) {
	startRemedies(t, "--remedy-rate=120")
	remedy(t, "a budget blocks it until the budget is lifted", func(t *testing.T, n troubled) {
		pod := n.deploy(t, 1, "")[0]
		lab.Run(t, "kubectl", "create", "pdb", n.name, "--selector=app="+n.name, "--min-available=1")
		n.filledBy(t, pod)
		awaitTold(t, pod, "RemedyRefused", "The disruption budget "+n.name+" needs 1 healthy pods", 2)
		demandUntouched(t, pod)
		lab.Run(t, "kubectl", "patch", "pdb", n.name, "-p", `{"spec": {"minAvailable": 0}}`)
		if evicted := awaitRemedied(t, pod, `grew by 40 GiB .* threshold in 40 s\.$`); *evicted.DeletionGracePeriodSeconds != 10 {
			t.Errorf("it has %d s", *evicted.DeletionGracePeriodSeconds)
		}
		lab.Run(t, "kubectl", "delete", "pod", pod.Name, "--force")
		lab.AwaitRecord(t, pod, api.Remedied, api.FaultWorkload, "^Evicted by Epitaph")
	})
	remedy(t, "the last replica goes only for its own limit", func(t *testing.T, n troubled) {
		pod := n.deploy(t, 1, "")[0]
		n.filledBy(t, pod)
		awaitTold(t, pod, "RemedyRefused", "last ready replica", 1)
		demandUntouched(t, pod)
		n.overLimit(t, pod)
		awaitRemedied(t, pod, `emptyDir "work" grew to 2 GiB, past its sizeLimit of 1 GiB\. Deleted files`)
	})
	remedy(t, "a Service's last endpoint stays", func(t *testing.T, n troubled) {
		pod := setReady(t, n.runPod(t, "bare", func(p *corev1.Pod) { p.Labels = map[string]string{"app": n.name} }))
		patchStatus(t, pod, corev1.PodStatus{PodIP: "10.78.9.9", PodIPs: []corev1.PodIP{{IP: "10.78.9.9"}}})
		lab.Run(t, "kubectl", "expose", "pod", pod.Name, "--port=80")
		lab.Eventually(t, func() error {
			ready := lab.Run(t, "kubectl", "get", "endpointslices", "-l", "kubernetes.io/service-name="+pod.Name, "-o",
				"jsonpath={..ready}")
			return lab.Unless(ready == "true", "the endpoint is %q", ready)
		})
		n.filledBy(t, pod)
		awaitTold(t, pod, "RemedyRefused", "last ready endpoint", 1)
		demandUntouched(t, pod)
	})
	remedy(t, "three replicas go one at a time", func(t *testing.T, n troubled) {
		n.overLimit(t, n.deploy(t, 3, "")...)
		for range 3 {
			pods := n.awaitReplicas(t, 3, 1)
			n.awaitARound(t)
			n.awaitReplicas(t, 3, 1)
			lab.Run(t, "kubectl", "delete", "pod", pods[0].Name, "--force")
			n.awaitARound(t)
			n.awaitReplicas(t, 3, 0)
			setReady(t, pods[slices.IndexFunc(pods, lab.InPhase(corev1.PodPending))])
		}
	})
	remedy(t, "opt-outs and critical pods", func(t *testing.T, n troubled) {
		out := newNamespace(t, "opted-out")
		lab.Run(t, "kubectl", "label", "namespace", "opted-out", api.LeaveAloneLabel+"=true")
		spared := []*corev1.Pod{
			n.runPod(t, "by-namespace", out),
			n.runPod(t, "by-label", func(p *corev1.Pod) { p.Labels = map[string]string{api.LeaveAloneLabel: "true"} }),
			n.runPod(t, "critical", func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-node-critical" }),
		}
		last := n.runPod(t, "ordinary")
		n.overLimit(t, append(spared, last)...)
		awaitRemedied(t, last, "sizeLimit")
		demandUntouched(t, spared...)
	})
	remedy(t, "a refusal after the rehearsal takes the verdict back", func(t *testing.T, n troubled) {
		pod := n.runPod(t, "vetoed")
		lab.Apply(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: veto}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], resourceNames: [`+pod.Name+`]}]},
  validations: [{expression: "dyn(object).deleteOptions.?dryRun.hasValue()", message: vetoed}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: veto}, spec: {policyName: veto, validationActions: [Deny]}}`)
		lab.Eventually(t, func() error {
			_, err := lab.Try(strings.NewReader(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+pod.Name+`"}, "deleteOptions": {"preconditions": {"uid": "none"}}}`),
				"kubectl", "create", "--raw", "/api/v1/namespaces/default/pods/"+pod.Name+"/eviction", "-f", "-")
			return lab.Unless(strings.Contains(fmt.Sprint(err), "denied request"), "the veto is not in force: %v", err)
		})
		lab.Run(t, "kubectl", "annotate", "pod", pod.Name, api.PodCallerAnnotation+"=a trace")
		n.overLimit(t, pod)
		awaitTold(t, pod, "RemedyRefused", "vetoed", 1)
		n.overLimit(t)
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool { return len(p.Annotations) == 0 && p.DeletionTimestamp == nil })
	})
	remedy(t, "a Job that ignores disruptions counts the culprit", func(t *testing.T, n troubled) {
		lab.Apply(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: greedy}, spec: {backoffLimit: 0,
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]},
  template: {spec: {nodeName: `+n.name+`, restartPolicy: Never, containers: [{name: main, image: x}]}}}}`)
		pod := setReady(t, lab.AwaitJobPod(t, "greedy", func(*corev1.Pod) bool { return true }))
		n.filledBy(t, pod)
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool {
			return lab.Retryable(corev1.ConditionFalse)(p) && podstate.Condition(p, corev1.DisruptionTarget).Status == corev1.ConditionFalse
		})
		setFailed(t, pod, 137)
		lab.Run(t, "kubectl", "wait", "--for=condition=Failed", "--timeout=5m", "job/greedy")
	})
	remedy(t, "a malformed annotation is named", func(t *testing.T, n troubled) {
		pod := n.deploy(t, 1, api.MaxBackOffAnnotation+": 3s")[0]
		awaitTold(t, pod, "InvalidAnnotation", api.MaxBackOffAnnotation+" must be a time of at least 10s", 1)
	})
}

// awaitARound returns once the evictor has gone over every charge: it has evicted a later pod, on another node.
func (troubled) awaitARound(t *testing.T) {
	t.Helper()
	other := newTroubled(t)
	for _, name := range []string{"marker-a", "marker-b", "marker-c"} { // a pod that has to wait is tried in every third round
		pod := other.runPod(t, name)
		other.overLimit(t, pod)
		awaitRemedied(t, pod, "sizeLimit")
	}
}

func TestThePauseTheRateAndADryRunEvictNothing(t *testing.T) {
	stop := startRemedies(t, "--remedy-dry-run")
	n := newTroubled(t)
	first := n.runPod(t, "first")
	second := n.runPod(t, "second")
	n.overLimit(t, first)
	awaitTold(t, first, "RemedyDryRun", `would evict this pod because emptyDir "work" grew`, 1)
	demandUntouched(t, first)

	stop(syscall.SIGTERM)
	lab.Run(t, "kubectl", "patch", "pod", second.Name, "--subresource=status", "-p", `{
		"metadata": {"annotations": {"`+api.PodReasonAnnotation+`": "left by a leader that died"}},
		"status": {"conditions": [{"type": "`+string(api.EvictingCondition)+`", "status": "True", "message": "the same"}]}}`)
	lab.Run(t, lab.Repo+"/bin/kubectl-epitaph", "pause")
	startRemedies(t, "--remedy-rate=1")
	lab.AwaitPod(t, second.Name, func(p *corev1.Pod) bool { return len(p.Annotations) == 0 })
	n.agent = n.connect(t).keepBeating(t)
	n.overLimit(t, first)
	awaitTold(t, first, "RemedyRefused", "pauses all actions", 1)
	demandUntouched(t, first)
	lab.Run(t, lab.Repo+"/bin/kubectl-epitaph", "resume")
	awaitRemedied(t, first, "sizeLimit")
	n.overLimit(t, second)
	awaitTold(t, second, "RemedyRefused", "its rate of evictions", 1)
	demandUntouched(t, second)
}
