package nodedeath

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// More silent nodes than this percentage point to the network or the control plane.
const maxSilentPercent = 5

// A silent node's pods are listed again when one changes, and otherwise at an interval. It is longer where none is a Job's.
const (
	markingInterval     = 10 * time.Second
	intervalWithoutJobs = 10 * time.Minute
)

// silentPods are the unfinished pods that have the condition epitaph.dev/Retryable for their node's silence alone.
var silentPods = kube.PodIndex{Name: "silent", Match: func(pod *corev1.Pod) bool {
	return !wire.Finished(pod) && retryableOf(pod).Reason == api.SilentReason
}}

func retryableOf(pod *corev1.Pod) corev1.PodCondition {
	return podstate.Condition(pod, api.RetryableCondition)
}

func (m *Monitor) tooManySilent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.silent.Len() > max(len(m.nodes)*maxSilentPercent/100, 1)
}

// markPods gives a silent node's Jobs' pods the condition epitaph.dev/Retryable ahead of a reboot, because a rebooted
// kubelet fails its pods before any verdict can come.
func (m *Monitor) markPods(ctx context.Context, n *nodeState) error {
	if !n.silent || time.Now().Before(n.nextMarking) || m.tooManySilent() {
		return nil
	}
	m.update(n.Name, func(n *nodeState) { n.nextMarking = time.Now().Add(markingInterval) })
	err := m.mark(ctx, n)
	if err != nil {
		m.update(n.Name, func(n *nodeState) { n.nextMarking = time.Time{} })
		return fmt.Errorf("mark the pods: %w", err)
	}
	return nil
}

func (m *Monitor) mark(ctx context.Context, n *nodeState) error {
	all, err := m.Cache.ListPods(ctx, m.Client, n.Name)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(all, func(pod *corev1.Pod) bool { return kube.ClassOf(pod).RunsForJob }) {
		m.update(n.Name, func(n *nodeState) {
			if !n.nextMarking.IsZero() { // otherwise a pod has changed meanwhile
				n.nextMarking = time.Now().Add(intervalWithoutJobs)
			}
		})
	}
	pods := m.podsToMark(n, all)
	if len(pods) == 0 {
		return nil
	}
	// The cache shows no renewals while the API server is away, so the silence needs a live read.
	lease, err := m.Client.NodeLease(ctx, n.Name)
	if lease == nil || lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.Time.Equal(n.renewTime) {
		return err
	}
	// The list may have pods of a boot that the cache has yet to show. Their condition would never be withdrawn.
	node, err := m.Client.Node(ctx, n.Name)
	if node == nil || bootOf(node) != bootOf(n.Node) {
		return err
	}
	if paused, err := m.Client.Paused(ctx); paused || err != nil {
		return err
	}
	for _, pod := range pods {
		conditions := []corev1.PodCondition{{
			Type: api.RetryableCondition, Status: corev1.ConditionTrue, Reason: api.SilentReason,
			Message: "Node " + n.Name + " has fallen silent. This is withdrawn if it returns without a reboot.",
		}, {
			Type: api.SilentBootCondition, Status: corev1.ConditionTrue, Reason: api.SilentReason, Message: bootOf(n.Node),
		}}
		err := m.Client.PatchPod(ctx, pod, apiclient.PodChange{Status: corev1.PodStatus{Conditions: conditions}, IfUnchanged: true})
		if apiclient.IsDenied(err) {
			m.update(n.Name, func(n *nodeState) { n.denied = append(n.denied, pod.UID) })
			m.Announcer.NotWritten(pod, err)
		} else if apiclient.IgnoreStale(err) != nil {
			return err
		}
	}
	return nil
}

// podsToMark leaves out the workloads that this reboot would make suspects, or that have had all their free retries.
func (m *Monitor) podsToMark(n *nodeState, all []*corev1.Pod) []*corev1.Pod {
	pods := slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool {
		job := m.Cache.Job(pod)
		unmarked := pod.Status.Phase == corev1.PodRunning && retryableOf(pod).Type == "" && !slices.Contains(n.denied, pod.UID)
		return !unmarked || !readsRetryable(job) || !m.Retries.AllowsReboot(pod, job)
	})
	if len(pods) == 0 {
		return nil
	}
	ifRebooted := &api.NodeRecord{NodeName: n.Name, Time: metav1.Now(), ReasonCode: api.NodeRebooted, Signature: unexplained}
	setPods(ifRebooted, m.Cache, all, evidence.Unfinished)
	setSuspects(ifRebooted, m.Cache, func() []*corev1.Pod { return all })
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		return isSuspect(ifRebooted.Suspects, m.Cache.Workload(pod))
	})
}

// readsRetryable reports whether a Job's policy looks at epitaph.dev/Retryable. The Job may be nil.
func readsRetryable(job *batchv1.Job) bool {
	if job == nil || job.Spec.PodFailurePolicy == nil {
		return false
	}
	for _, rule := range job.Spec.PodFailurePolicy.Rules {
		for _, pattern := range rule.OnPodConditions {
			if pattern.Type == api.RetryableCondition {
				return true
			}
		}
	}
	return false
}

// silentBoot is the boot in which a pod's node fell silent. Where the pod does not say, that is the node's present one.
func silentBoot(pod *corev1.Pod, n *nodeState) string {
	return cmp.Or(podstate.Condition(pod, api.SilentBootCondition).Message, bootOf(n.Node))
}

// unmarkPods takes the condition back where the node has returned in the same boot.
func (m *Monitor) unmarkPods(ctx context.Context, n *nodeState) (failure error) {
	if n.steadySince.IsZero() {
		return nil
	}
	for _, pod := range m.Cache.PodsInOn(silentPods, n.Name) {
		if m.aliveIn(n, silentBoot(pod, n), retryableOf(pod).LastTransitionTime.Time) {
			failure = cmp.Or(failure, m.Client.RemoveFromPod(ctx, pod, podstate.SilenceMarks()))
		}
	}
	return failure
}
