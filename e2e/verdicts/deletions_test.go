//go:build lab

package verdicts

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func evict(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eviction := &policyv1.Eviction{}
	eviction.Name, eviction.Namespace = pod.Name, pod.Namespace
	lab.Check(t, lab.Client.PolicyV1().Evictions(pod.Namespace).Evict(t.Context(), eviction))
}

// routinely does something that should end a pod with a verdict in the stream, and with nothing else.
func (s scene) routinely(t *testing.T, pod *corev1.Pod, reason string, kubectl ...string) {
	t.Helper()
	watcher := lab.Watch(t, lab.HostIP, lab.WatcherToken(t, s.name, "default"), "default")
	lab.Run(t, "kubectl", kubectl...)
	v := watcher.Await(t, func(e *epitaphv1.Event) bool {
		return e.GetPod().GetUid() == string(pod.UID) && e.GetPodVerdict() != nil
	}).GetPodVerdict()
	if v.GetReasonCode() != "Deleted" || v.GetFault() != "Operator" || !v.GetRoutine() || v.GetReason() != reason {
		t.Errorf("got %v, want %q", v, reason)
	}
	demandNoTrace(t, pod)
}

func unhurried(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(120)) }

var deletionScenarios = []scenario{
	{"grace", "node1", func(t *testing.T, s scene) {
		pod := s.start(t, stubborn, func(p *corev1.Pod) { p.Spec.TerminationGracePeriodSeconds = new(int64(8)) })
		remove(t, "pod", pod.Name)
		lab.AwaitRecord(t, pod, api.Deleted, api.FaultOperator,
			`^Deleted before it had finished\..* Container "main" did not exit, and was killed \S+ s after SIGTERM\. `+noHandler)
	}},
	{"forced", "node2", func(t *testing.T, s scene) {
		first := s.start(t, stubborn)
		lab.Run(t, "kubectl", "delete", "pod", first.Name, "--force")
		second := s.create(t, "exit 9")
		lab.AwaitRecord(t, first, api.Deleted, api.FaultOperator,
			`^Force-deleted, without waiting for its containers to stop\.( Container .*)?$`)
		lab.AwaitRecord(t, second, api.ApplicationError, api.FaultWorkload, `code 9`)
	}},
	{"sidecar", "node1", func(t *testing.T, s scene) {
		pod := s.job(t,
			s.pod("exit 0", func(p *corev1.Pod) { p.Spec.Containers = append(p.Spec.Containers, container("proxy", stubborn)) }))
		lab.AwaitPod(t, pod.Name, func(p *corev1.Pod) bool {
			c := p.Status.ContainerStatuses
			return len(c) == 2 && c[0].State.Terminated != nil && c[1].State.Running != nil
		})
		// The deadline is set only now, so that it cannot come before a slow guest has got this far.
		job, err := lab.Client.BatchV1().Jobs("default").Get(t.Context(), s.name, metav1.GetOptions{})
		lab.Check(t, err)
		lab.Run(t, "kubectl", "patch", "job", s.name,
			"-p", fmt.Sprintf(`{"spec": {"activeDeadlineSeconds": %.0f}}`, time.Since(job.Status.StartTime.Time).Seconds()+5))
		lab.AwaitRecord(t, pod, api.DeadlineExceeded, api.FaultWorkload,
			`^Job "sidecar" ran past its activeDeadlineSeconds of \d+\. Container "main" had exited with code 0, .* but container "proxy" kept the pod alive`)
	}},
	{"suspended", "node2", func(t *testing.T, s scene) {
		pod := s.job(t, s.pod(polite, unhurried))
		awaitUp(t, pod)
		s.routinely(t, pod, `Deleted because Job "suspended" was suspended.`, "patch", "job", s.name, "-p", `{"spec": {"suspend": true}}`)
	}},
	{"scaled", "node2", func(t *testing.T, s scene) {
		lab.Apply(t, `{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: scaled}, spec: {selector: {matchLabels: {job-name: scaled}}, template: {
  metadata: {labels: {job-name: scaled}}, spec: {nodeName: node2, containers: [{name: main, image: "`+lab.Image+`", command: [sh, -c, "`+polite+`"]}]}}}}`)
		pod := lab.AwaitJobPod(t, s.name, func(*corev1.Pod) bool { return true })
		awaitUp(t, pod)
		s.routinely(t, pod, `Deleted, as ReplicaSet "scaled" does in a scale-down or a rollout.`, "scale", "replicaset",
			s.name, "--replicas=0")
	}},
	{"preempted", "node1", func(t *testing.T, s scene) {
		lab.Run(t, "kubectl", "patch", "node", s.node, "--subresource=status", "-p", `{"status": {"capacity": {"lab.local/seat": "1"}}}`)
		seat := limit("lab.local/seat", "1")
		pod := s.start(t, polite, seat, scheduled, unhurried)
		winner := s.also("vip").create(t, "true", seat, scheduled, priority("high"))
		r := lab.AwaitRecord(t, pod, api.Preempted, api.FaultOperator,
			`^Preempted by default/preempted-vip, which has a higher priority\.$`).Record
		if r.Culprit.PodUID != winner.UID {
			t.Errorf("got %+v", r)
		}
	}},
}
