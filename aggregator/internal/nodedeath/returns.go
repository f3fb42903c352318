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

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// cleanUpFor is how long after a node's return the annotations of its death are looked for.
const cleanUpFor = 10 * time.Minute

// handleReturns undoes what no longer holds of the nodes that have returned.
func (m *Monitor) handleReturns(ctx context.Context) (failures error) {
	latest := map[string]*api.NodeEpitaph{} // by node
	for _, e := range m.Cache.NodeRecords() {
		if known := latest[e.Record.NodeName]; known == nil || e.Record.Time.After(known.Record.Time.Time) {
			latest[e.Record.NodeName] = e
		}
	}
	note := func(err error) { failures = errors.Join(failures, apiclient.IgnoreStale(err)) }
	for name, n := range m.nodes {
		switch e := latest[name]; {
		case slices.ContainsFunc(n.Spec.Taints, isRestoring):
			note(m.restoreLabels(ctx, n.Node))
		case e == nil:
			note(m.untaint(ctx, n, &api.NodeRecord{}))
		case e.Record.Outcome != api.OutcomePending:
			note(m.recordReturn(ctx, n, e))
			note(m.unannotatePods(ctx, n, &e.Record))
			note(m.unannotateNode(ctx, n, &e.Record))
			note(m.untaint(ctx, n, &e.Record))
		}
	}
	return failures
}

// recordReturn notes a machine that has registered again, and withdraws an uncertain death of a boot that lives on.
func (m *Monitor) recordReturn(ctx context.Context, n *nodeState, cached *api.NodeEpitaph) error {
	r := &cached.Record
	uncertain := r.Inferred || r.ReasonCode == api.NodeLost || r.ReasonCode == api.Unknown
	withdraw := uncertain && !r.Withdrawn() && m.aliveIn(r.NodeName, r.BootID, r.Time.Time)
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

// unannotatePods takes back the verdict that a pod has ended with its node, where the record is withdrawn.
func (m *Monitor) unannotatePods(ctx context.Context, n *nodeState, r *api.NodeRecord) error {
	if !r.Withdrawn() || !justReturned(r) {
		return nil
	}
	for _, pod := range m.Cache.PodsOn(n.Name) {
		death, _ := evidence.LatestDeath(pod, m.Cache.NodeRecordsOf(pod))
		if !podstate.AwaitsEndWithNode(pod) || death != nil {
			continue
		}
		if err := m.Client.RemoveFromPod(ctx, pod, podstate.EndMarks(pod)); apiclient.IgnoreStale(err) != nil {
			return err
		}
	}
	return nil
}

// LostPods have the verdict NodeLost, and would be restarted if their machine registered again.
var LostPods = kube.PodIndex{Name: "lost", Match: func(pod *corev1.Pod) bool {
	lost := podstate.Condition(pod, api.VerdictCondition).Reason == string(api.NodeLost) && podstate.AwaitsEndWithNode(pod)
	return lost && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
}}

// unannotateLostPods takes that verdict back once it has.
func (m *Monitor) unannotateLostPods(ctx context.Context) (failure error) {
	for _, pod := range m.Cache.PodsIn(LostPods) {
		death, _ := evidence.LatestDeath(pod, m.Cache.NodeRecordsOf(pod))
		stillLost := death != nil && death.ReasonCode == api.NodeLost && death.Returned == nil
		if m.nodes[pod.Spec.NodeName] != nil && !stillLost {
			failure = cmp.Or(failure, apiclient.IgnoreStale(m.Client.RemoveFromPod(ctx, pod, podstate.EndMarks(pod))))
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
	if !slices.ContainsFunc(n.Spec.Taints, api.IsOurs) || !ready || n.steadySince.IsZero() {
		return nil
	}
	for _, pod := range m.Cache.PodsOn(n.Name) {
		if _, lost := entryOf(latest, pod); lost && !wire.Finished(pod) {
			return nil
		}
	}
	// The cache can show a taint before the record that it belongs to.
	own, err := m.Client.NodeRecord(ctx, recordName(n.Name, bootOf(n.Node)))
	if err != nil {
		return err
	}
	if own != nil && (own.Record.Outcome == api.OutcomePending || !m.aliveIn(n.Name, own.Record.BootID, own.Record.Time.Time)) {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(n.Spec.Taints), api.IsOurs)
	_, err = m.Client.PatchNode(ctx, n.Node, nil, others)
	return err
}
