package deaths

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/wire"
)

// tidyFor is how long after a record is withdrawn its traces are looked for.
const tidyFor = 10 * time.Minute

// welcomeBack undoes what no longer holds of the nodes that have returned.
func (m *Monitor) welcomeBack(ctx context.Context) error {
	err := m.unmark(ctx)
	latest := map[string]*api.NodeEpitaph{}
	for _, e := range m.Cache.Records() {
		if known := latest[e.Record.NodeName]; known == nil || e.Record.Time.After(known.Record.Time.Time) {
			latest[e.Record.NodeName] = e
		}
	}
	for name, w := range m.nodes {
		var r *api.NodeRecord
		if e := latest[name]; e != nil {
			r = &e.Record
			if r.Outcome == api.OutcomePending {
				continue
			}
			err = errors.Join(err, settled(m.noteReturn(ctx, w, e)), settled(m.tidy(ctx, w, r)))
		}
		err = errors.Join(err, settled(m.untaint(ctx, w, r)))
	}
	return err
}

func (m *Monitor) noteReturn(ctx context.Context, w *watched, cached *api.NodeEpitaph) error {
	r := &cached.Record
	doubtful := r.Inferred || r.ReasonCode == api.NodeLost || r.ReasonCode == api.Unknown
	withdraw := doubtful && !r.Withdrawn() && m.livesOn(r.NodeName, r.BootID, r.Time.Time)
	replaced := r.Returned == nil && r.NodeUID != w.UID
	if !withdraw && !replaced {
		return nil
	}
	e, err := m.Writer.Record(ctx, cached.Name)
	if err != nil || e == nil || e.ResourceVersion != cached.ResourceVersion {
		return err
	}
	r = &e.Record
	if withdraw {
		r.ReasonCode = api.Unknown
		r.Reason = "The node did not die. It had seemed to: " + r.Reason
		r.Inferred = false
		r.Outcome = api.OutcomeCancelled
		r.OutcomeReason = "The node is alive: it has returned in the same boot."
		r.Suspects = nil
	}
	r.Returned = new(metav1.Now())
	e, err = m.Writer.StoreRecord(ctx, e)
	if err != nil {
		return err
	}
	if withdraw {
		m.Registrar.Announce(e)
	}
	if labels, taints := r.Missing(w.Node); replaced && len(labels)+len(taints) > 0 {
		m.Registrar.Warn(w.Name, "LabelsOrTaintsLost", fmt.Sprintf(
			"The Node was deleted and has registered again, without %d of its labels and %d of its taints. To put them back: kubectl epitaph restore %s", len(labels), len(taints), w.Name))
	}
	return nil
}

// tidy takes back what a withdrawn record had put on the Node and its pods.
func (m *Monitor) tidy(ctx context.Context, w *watched, r *api.NodeRecord) error {
	if !r.Withdrawn() || time.Since(r.Returned.Time) > tidyFor {
		return nil
	}
	for _, pod := range m.Cache.PodsOn(w.Name) {
		if keys := verdict.Withdrawal(pod); keys != nil {
			if death, _ := m.Cache.Death(pod); death == nil {
				if err := m.Writer.WithdrawFromPod(ctx, pod, keys); settled(err) != nil {
					return err
				}
			}
		}
	}
	reason, has := w.Annotations[api.NodeReasonAnnotation]
	if !has {
		return nil
	}
	keys := []string{api.NodeReasonAnnotation, api.NodeCallerAnnotation}
	if w.Annotations[api.TitusNodeReasonAnnotation] == reason {
		keys = append(keys, api.TitusNodeReasonAnnotation, api.TitusNodeCallerAnnotation)
	}
	return m.Writer.WithdrawFromNode(ctx, w.Node, keys)
}

// untaint waits for another boot, because a dead node counts as Ready for most of a minute. r may be nil.
func (m *Monitor) untaint(ctx context.Context, w *watched, r *api.NodeRecord) error {
	if !slices.ContainsFunc(w.Spec.Taints, api.IsOurs) || kube.Condition(w.Node, corev1.NodeReady).Status != corev1.ConditionTrue || w.steady.IsZero() {
		return nil
	}
	old := func(pod *corev1.Pod) bool {
		return r != nil && !wire.Finished(pod) && slices.ContainsFunc(r.Pods, func(lost api.LostPod) bool { return lost.UID == pod.UID })
	}
	if slices.ContainsFunc(m.Cache.PodsOn(w.Name), old) {
		return nil
	}
	// The cache can show a taint before the record that it belongs to.
	own, err := m.Writer.Record(ctx, noderecords.Name(w.Name, bootID(w.Node)))
	if err != nil || own != nil && (own.Record.Outcome == api.OutcomePending || !m.livesOn(w.Name, own.Record.BootID, own.Record.Time.Time)) {
		return err
	}
	_, err = m.Writer.PatchNode(ctx, w.Node, nil, slices.DeleteFunc(slices.Clone(w.Spec.Taints), api.IsOurs))
	return err
}
