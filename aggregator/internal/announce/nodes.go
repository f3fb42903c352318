package announce

import (
	"log/slog"

	"epitaph.dev/epitaph/aggregator/internal/watch"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// NodePanicked tells of a panic before anything is stored or done about it, since either may fail. NodeOutcome follows.
func (a *Announcer) NodePanicked(r *api.NodeRecord) {
	a.NodeVerdicts.WithLabelValues(string(r.ReasonCode)).Inc()
	slog.Info("a node has panicked", "cluster", a.Cluster, "node", r.NodeName, "reason", r.Reason, "signature", r.Signature)
	a.WarnNode(r.NodeName, string(r.ReasonCode), r.Reason)
}

// NodeVerdict counts and tells of a record that was finished or changed.
func (a *Announcer) NodeVerdict(e *api.NodeEpitaph) {
	a.NodeVerdicts.WithLabelValues(string(e.Record.ReasonCode)).Inc()
	a.NodeOutcome(e)
}

// NodeOutcome is NodeVerdict for a death that has been counted.
func (a *Announcer) NodeOutcome(e *api.NodeEpitaph) {
	r := &e.Record
	slog.Info("a node died",
		"cluster", a.Cluster, "node", r.NodeName, "record", e.Name, "code", r.ReasonCode, "reason", r.Reason, "signature", r.Signature,
		"suspects", r.Suspects, "outcome", r.Outcome, "because", r.OutcomeReason)
	message := r.Reason + " " + r.OutcomeReason
	if len(r.Suspects) > 0 {
		message += " A workload is a suspect."
	}
	a.WarnNode(r.NodeName, string(r.ReasonCode), message+" See the NodeEpitaph "+e.Name+".")
	a.Hub.Publish(watch.NodeEvent(e))
}
