package nodedeath

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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

// SilentPods are the unfinished pods that have the condition epitaph.dev/Retryable for their node's silence alone.
var SilentPods = kube.PodIndex{Name: "silent", Match: func(pod *corev1.Pod) bool {
	return !wire.Finished(pod) && retryableOf(pod).Reason == api.SilentReason
}}

func retryableOf(pod *corev1.Pod) corev1.PodCondition {
	return podstate.Condition(pod, api.RetryableCondition)
}

// markSilentNodes gives Jobs' pods the condition epitaph.dev/Retryable ahead of a reboot, because a rebooted kubelet
// fails its pods before any verdict can come.
func (m *Monitor) markSilentNodes(ctx context.Context) error {
	var silent []*nodeState
	for _, n := range m.nodes {
		if n.silent {
			silent = append(silent, n)
		}
	}
	m.SilentNodes.Set(float64(len(silent)))
	if len(silent) > max(len(m.nodes)*maxSilentPercent/100, 1) {
		return nil
	}
	for _, n := range silent {
		if err := m.markPods(ctx, n); err != nil {
			return fmt.Errorf("mark the pods of %s: %w", n.Name, err)
		}
	}
	return nil
}

func (m *Monitor) markPods(ctx context.Context, n *nodeState) error {
	pods := m.podsToMark(ctx, n)
	if len(pods) == 0 {
		return nil
	}
	// The cache shows no renewals while the API server is away, so the silence needs a live read.
	lease, err := m.Client.NodeLease(ctx, n.Name)
	if lease == nil || lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.Time.Equal(n.renewTime) {
		return err
	}
	// The cache may show pods of the next boot before it shows that boot. Their condition would never be withdrawn.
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
			n.denied = append(n.denied, pod.UID)
			m.Announcer.NotWritten(pod, err)
		} else if apiclient.IgnoreStale(err) != nil {
			return err
		}
	}
	return nil
}

// podsToMark leaves out the workloads that this reboot would make suspects, or that have had all their free retries.
func (m *Monitor) podsToMark(ctx context.Context, n *nodeState) []*corev1.Pod {
	node := n.Name
	all := m.Cache.PodsOn(node)
	pods := slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool {
		job := m.Cache.Job(pod)
		unmarked := pod.Status.Phase == corev1.PodRunning && retryableOf(pod).Type == "" && !slices.Contains(n.denied, pod.UID)
		return !unmarked || !readsRetryable(job) || !m.Retries.AllowsReboot(pod, job)
	})
	if len(pods) == 0 {
		return nil
	}
	ifRebooted := &api.NodeRecord{NodeName: node, Time: metav1.Now(), ReasonCode: api.NodeRebooted, Signature: unexplained}
	setPods(ifRebooted, m.Cache, all, evidence.Unfinished)
	setSuspects(ifRebooted, m.Cache, m.wholePods(ctx, node))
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
func (m *Monitor) silentBoot(pod *corev1.Pod) string {
	boot := podstate.Condition(pod, api.SilentBootCondition).Message
	if n := m.nodes[pod.Spec.NodeName]; boot == "" && n != nil {
		return bootOf(n.Node)
	}
	return boot
}

// unmarkReturnedPods takes the condition back where the node has returned in the same boot.
func (m *Monitor) unmarkReturnedPods(ctx context.Context) (failure error) {
	for _, pod := range m.Cache.PodsIn(SilentPods) {
		marked := retryableOf(pod).LastTransitionTime.Time
		if !m.aliveIn(pod.Spec.NodeName, m.silentBoot(pod), marked) {
			continue
		}
		failure = cmp.Or(failure, apiclient.IgnoreStale(m.Client.RemoveFromPod(ctx, pod, podstate.SilenceMarks())))
	}
	return failure
}
