package nodedeath

import (
	"context"
	"log/slog"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// DeletedAs returns the latest record of a Node's name, if Epitaph deleted that Node and it was the same machine.
func DeletedAs(node *corev1.Node, records []*api.NodeEpitaph) *api.NodeEpitaph {
	var latest *api.NodeEpitaph
	for _, e := range records {
		if e.Record.NodeName == node.Name && (latest == nil || e.Record.Time.After(latest.Record.Time.Time)) {
			latest = e
		}
	}
	if latest == nil {
		return nil
	}
	r := &latest.Record
	deleted := r.Outcome == api.OutcomeDeleted || r.Outcome == api.OutcomePending && r.Acted != nil
	if !deleted || r.SystemUUID == "" || r.SystemUUID != node.Status.NodeInfo.SystemUUID {
		return nil
	}
	return latest
}

func isRestoring(taint corev1.Taint) bool { return taint.Key == api.RestoringTaint }

// restoreLabels finishes what the webhook of restore-nodes has begun. It lets pods in also where it has no labels to give.
func (m *Monitor) restoreLabels(ctx context.Context, node *corev1.Node) error {
	var labels map[string]string
	if cached := DeletedAs(node, m.Cache.NodeRecords()); cached != nil {
		whole, err := m.Client.NodeRecord(ctx, cached.Name)
		if err != nil {
			return err
		}
		if whole != nil {
			labels, _ = whole.Record.Missing(node)
		}
	}
	others := slices.DeleteFunc(slices.Clone(node.Spec.Taints), isRestoring)
	err := m.Client.LabelNode(ctx, node, labels, others)
	if apiclient.IsDenied(err) && len(labels) > 0 {
		m.Announcer.Denied("node", node.Name, err)
		return m.Client.LabelNode(ctx, node, nil, others)
	}
	if err == nil {
		slog.Info("restored a Node", "node", node.Name, "labels", len(labels))
	}
	return err
}
