package nodedeath

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// cleanUpFor is how long after a node's return the annotations of its death are looked for.
const cleanUpFor = 10 * time.Minute

// handleReturn undoes what no longer holds of a node that has returned. Its latest record may be nil.
func (m *Monitor) handleReturn(ctx context.Context, n *nodeState, e *api.NodeEpitaph) error {
	switch {
	case slices.ContainsFunc(n.Spec.Taints, isRestoring):
		return m.restoreLabels(ctx, n.Node)
	case e == nil:
		return m.untaint(ctx, n, &api.NodeRecord{})
	case e.Record.Outcome == api.OutcomePending:
		return nil
	}
	r := &e.Record
	return errors.Join(m.recordReturn(ctx, n, e), m.unannotatePods(ctx, n, r), m.unannotateNode(ctx, n, r), m.untaint(ctx, n, r))
}

// mayBeWithdrawn holds for a death that is not certain.
func mayBeWithdrawn(r *api.NodeRecord) bool {
	return !r.Withdrawn() && (r.Inferred || r.ReasonCode == api.NodeLost || r.ReasonCode == api.Unknown)
}

// recordReturn notes a machine that has registered again, and withdraws an uncertain death of a boot that lives on.
func (m *Monitor) recordReturn(ctx context.Context, n *nodeState, cached *api.NodeEpitaph) error {
	r := &cached.Record
	withdraw := mayBeWithdrawn(r) && m.aliveIn(n, r.BootID, r.Time.Time)
	replaced := r.Returned == nil && r.NodeUID != n.UID
	if !withdraw && !replaced {
		return nil
	}
	e, err := m.Client.NodeRecord(ctx, cached.Name) // the cached one lacks the log and the labels
	if e == nil || e.ResourceVersion != cached.ResourceVersion {
		return err
	}
	e.Record.Returned = new(metav1.Now())
	if withdraw {
		setWithdrawn(&e.Record)
	}
	e, err = m.Client.StoreNodeRecord(ctx, e)
	if err != nil {
		return err
	}
	if withdraw {
		m.Announcer.NodeVerdict(e)
	}
	if labels, taints := e.Record.Missing(n.Node); replaced && len(labels)+len(taints) > 0 {
		m.Announcer.WarnNode(n.Name, "LabelsOrTaintsLost", fmt.Sprintf(
			"The Node was deleted and has registered again, without %d of its labels and %d of its taints. "+
				"To put them back: kubectl epitaph restore %s", len(labels), len(taints), n.Name))
	}
	return nil
}

func setWithdrawn(r *api.NodeRecord) {
	r.Reason = wording.NodeSurvived(r)
	r.ReasonCode = api.Unknown
	r.Inferred = false
	r.Outcome = api.OutcomeCancelled
	r.OutcomeReason = "The node is alive: it has returned in the same boot."
	r.Suspects = nil
	r.PossibleSuspects = nil
}

func justReturned(r *api.NodeRecord) bool {
	return r.Returned != nil && time.Since(r.Returned.Time) <= cleanUpFor
}

// awaitingPods have the verdict that they have ended with their node, and their kubelet has yet to say so.
var awaitingPods = kube.PodIndex{Name: "awaiting", Match: podstate.AwaitsEndWithNode}

// unannotatePods takes back the verdict that a pod has ended with its node, where the record is withdrawn.
func (m *Monitor) unannotatePods(ctx context.Context, n *nodeState, r *api.NodeRecord) error {
	if !r.Withdrawn() || !justReturned(r) {
		return nil
	}
	for _, pod := range m.Cache.PodsInOn(awaitingPods, n.Name) {
		death, _ := evidence.LatestDeath(pod, m.Cache.NodeRecordsOf(pod))
		if death != nil {
			continue
		}
		if err := m.Client.RemoveFromPod(ctx, pod, podstate.EndMarks(pod)); err != nil {
			return err
		}
	}
	return nil
}

// lostPods have the verdict NodeLost, and would be restarted if their machine registered again.
var lostPods = kube.PodIndex{Name: "lost", Match: func(pod *corev1.Pod) bool {
	lost := podstate.Condition(pod, api.VerdictCondition).Reason == string(api.NodeLost) && podstate.AwaitsEndWithNode(pod)
	return lost && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
}}

// unannotateLostPods takes that verdict back once it has.
func (m *Monitor) unannotateLostPods(ctx context.Context, n *nodeState) (failure error) {
	for _, pod := range m.Cache.PodsInOn(lostPods, n.Name) {
		death, _ := evidence.LatestDeath(pod, m.Cache.NodeRecordsOf(pod))
		stillLost := death != nil && death.ReasonCode == api.NodeLost && death.Returned == nil
		if !stillLost {
			failure = cmp.Or(failure, m.Client.RemoveFromPod(ctx, pod, podstate.EndMarks(pod)))
		}
	}
	return failure
}

// unannotateNode takes back what a withdrawn record had put on the Node.
func (m *Monitor) unannotateNode(ctx context.Context, n *nodeState, r *api.NodeRecord) error {
	reason, annotated := n.Annotations[api.NodeReasonAnnotation]
	if !annotated || !r.Withdrawn() || !justReturned(r) {
		return nil
	}
	keys := []string{api.NodeReasonAnnotation, api.NodeCallerAnnotation}
	if n.Annotations[api.TitusNodeReasonAnnotation] == reason {
		keys = append(keys, api.TitusNodeReasonAnnotation, api.TitusNodeCallerAnnotation)
	}
	return m.Client.RemoveFromNode(ctx, n.Node, keys)
}

// untaint removes Epitaph's taints from a node that works again, once the pods of its latest record are gone. Ready is
// not enough for that, because a dead node counts as Ready for most of a minute.
func (m *Monitor) untaint(ctx context.Context, n *nodeState, latest *api.NodeRecord) error {
	ready := kube.Condition(n.Node, corev1.NodeReady).Status == corev1.ConditionTrue
	if !slices.ContainsFunc(n.Spec.Taints, api.IsOurs) || !ready || n.steadySince.IsZero() || !m.Cache.IsListed() {
		return nil
	}
	for _, lost := range latest.Pods {
		if pod := m.Cache.PodWithUID(lost.UID); pod != nil && !wire.Finished(pod) {
			return nil
		}
	}
	// The cache can show a taint before the record that it belongs to.
	own, err := m.Client.NodeRecord(ctx, recordName(n.Name, bootOf(n.Node)))
	if err != nil {
		return err
	}
	if own != nil && (own.Record.Outcome == api.OutcomePending || !m.aliveIn(n, own.Record.BootID, own.Record.Time.Time)) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(n.Spec.Taints), api.IsOurs)
	_, err = m.Client.PatchNode(ctx, n.Node, nil, others)
	return err
}
