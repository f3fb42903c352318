package deaths

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
)

const (
	// More silent nodes than this percentage point to the network or the control plane.
	maxSilentPercent = 5
	// After downFor, a node is down and no longer silent: Kubernetes has evicted its pods.
	downFor = 15 * time.Minute
	// A rebooted kubelet can renew its Lease before it reports its new boot, but not for steadyFor.
	steadyFor = time.Minute
)

func (m *Monitor) listen(w *watched, now time.Time) {
	lease := m.Cache.Lease(w.Name)
	if lease == nil || lease.Spec.RenewTime == nil {
		w.silent = false
		w.steady = time.Time{}
		return
	}
	if renewed := lease.Spec.RenewTime.Time; !renewed.Equal(w.renewed) {
		if !w.renewed.IsZero() && w.steady.IsZero() {
			w.steady = now
		}
		if w.renewed.IsZero() && now.Sub(renewed) > downFor && kube.Condition(w.Node, corev1.NodeReady).Status == corev1.ConditionUnknown {
			now = renewed
		}
		w.renewed, w.heard = renewed, now
	}
	quiet := time.Since(w.heard)
	overdue := quiet > kube.Renewal(lease)
	w.silent = overdue && quiet < downFor && m.Streaming(w.Name) == ""
	if overdue {
		w.steady = time.Time{}
	}
}

// livesOn reports whether a node is certainly still in that boot, and has been heard since the time.
func (m *Monitor) livesOn(node, boot string, since time.Time) bool {
	w := m.nodes[node]
	if w == nil || w.steady.IsZero() || !w.heard.After(since) || bootID(w.Node) != boot {
		return false
	}
	return m.Streaming(node) == boot || time.Since(w.steady) > steadyFor
}

// markSilent sets the condition ahead of a reboot, because a rebooted kubelet fails its pods before any verdict can come.
func (m *Monitor) markSilent(ctx context.Context) error {
	var silent []*watched
	for _, w := range m.nodes {
		if w.silent {
			silent = append(silent, w)
		}
	}
	m.Silent.Set(float64(len(silent)))
	if len(silent) > max(len(m.nodes)*maxSilentPercent/100, 1) {
		return nil
	}
	for _, w := range silent {
		if err := m.mark(ctx, w); err != nil {
			return fmt.Errorf("mark the pods of %s: %w", w.Name, err)
		}
	}
	return nil
}

func (m *Monitor) mark(ctx context.Context, w *watched) error {
	all := m.Cache.PodsOn(w.Name)
	pods := slices.DeleteFunc(slices.Clone(all), func(pod *corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodRunning || kube.Retryable(pod).Type != "" || !kube.NamesRetryable(m.Cache.Job(pod))
	})
	if len(pods) == 0 {
		return nil
	}
	// Those whom this reboot would make suspects get no free retry.
	ifRebooted := &api.NodeRecord{NodeName: w.Name, Time: metav1.Now(), ReasonCode: api.NodeRebooted, Signature: noderecords.Unexplained}
	m.Registrar.SetPods(ifRebooted, all, verdict.Unfinished)
	m.Registrar.Accuse(ifRebooted)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		workload := m.Cache.Workload(pod)
		return slices.ContainsFunc(ifRebooted.Suspects, func(s api.Suspect) bool { return s.Workload == workload })
	})
	// The cache is silent too while the API server is away.
	lease, err := m.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, w.Name, metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil || !lease.Spec.RenewTime.Time.Equal(w.renewed) {
		return settled(err)
	}
	if paused, err := m.Paused(ctx); paused || err != nil {
		return err
	}
	for _, pod := range pods {
		condition := corev1.PodCondition{
			Type: api.RetryableCondition, Status: corev1.ConditionTrue, Reason: api.SilentReason,
			Message: "Node " + w.Name + " has fallen silent. This is withdrawn if it returns" + inBoot + bootID(w.Node),
		}
		if err := m.Writer.PatchPod(ctx, pod, apiclient.PodChange{IfUnchanged: true, Status: corev1.PodStatus{Conditions: []corev1.PodCondition{condition}}}); settled(err) != nil {
			return err
		}
	}
	return nil
}

// inBoot comes before the boot's ID in the condition's message, where the next leader finds it.
const inBoot = " in the boot "

func (m *Monitor) unmark(ctx context.Context) error {
	for _, pod := range m.Cache.Marked(kube.Silent) {
		mark := kube.Retryable(pod)
		if _, boot, _ := strings.Cut(mark.Message, inBoot); m.livesOn(pod.Spec.NodeName, boot, mark.LastTransitionTime.Time) {
			if err := m.Writer.WithdrawFromPod(ctx, pod, nil); settled(err) != nil {
				return err
			}
		}
	}
	return nil
}
