package nodedeath

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// A last gasp that a standby relays can be overtaken by that of the machine's next boot, for which the Node is deleted.

// laterPanic returns the record of a later boot that was fenced, or nil.
func (a *attempt) laterPanic(ctx context.Context) (later *api.NodeRecord, err error) {
	err = a.Client.EachNodeRecord(ctx, func(e *api.NodeEpitaph) error {
		r := &e.Record
		if r.NodeName == a.gasp.Node && r.BootID != a.gasp.BootID && r.Acted != nil && r.Acted.After(a.gasp.arrived) {
			later = r
		}
		return nil
	})
	return later, err
}

// recordOvertaken only writes the record. What it needs of the Node comes from the later one.
func (a *attempt) recordOvertaken(ctx context.Context, later *api.NodeRecord) error {
	needed, err := a.awaitLead(ctx)
	if err != nil || !needed {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.term, cancel)()

	a.node = &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: later.NodeName, UID: later.NodeUID, Labels: later.NodeLabels},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: later.BootID, SystemUUID: later.SystemUUID}},
	}
	plan := fencing.Plan{Outcome: api.OutcomeCancelled, Why: "The machine had booted again, and panicked again."}
	if err := a.record(ctx, nil, plan); err != nil {
		return err
	}
	return a.finish(ctx, plan)
}
