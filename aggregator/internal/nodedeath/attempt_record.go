package nodedeath

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

func (a *attempt) recordName() string { return recordName(a.gasp.Node, a.gasp.BootID) }

func panicOf(r *api.NodeRecord) lastgasp.Panic {
	return lastgasp.Panic{Node: r.NodeName, BootID: r.BootID, Proof: r.Proof, Message: r.Message, Inferred: r.Inferred}
}

// loadRecord reports whether there is anything to do for this boot. Unless the line says more than the record, the
// attempt goes on with the record's.
func (a *attempt) loadRecord(ctx context.Context) (needed bool, err error) {
	a.stored, err = a.Client.NodeRecord(ctx, a.recordName())
	if err != nil {
		return false, fmt.Errorf("read the NodeEpitaph: %w", err)
	}
	if a.proofIsNew() {
		return true, nil
	}
	a.gasp.Panic = panicOf(&a.stored.Record)
	return a.pending(), nil
}

// proofIsNew reports whether the boot has no record, or one that says less than the line does.
func (a *attempt) proofIsNew() bool {
	if a.stored == nil {
		return true
	}
	r := &a.stored.Record
	if r.Proof.Saved() {
		return false
	}
	return a.gasp.Weight() > panicOf(r).Weight() || r.Withdrawn() && a.gasp.arrived.After(r.Returned.Time)
}

// record stores the death and, for a plan that destroys, that the budget has been spent on it.
func (a *attempt) record(ctx context.Context, pods []*corev1.Pod, plan fencing.Plan) error {
	isNew := a.proofIsNew()
	if !isNew && (!plan.Destroys() || a.stored.Record.Acted != nil) {
		a.announce(&a.stored.Record)
		return nil
	}
	record := openRecord(a.stored, a.node, a.gasp.BootID, a.gasp.arrived)
	if plan.Destroys() {
		roundedUp := time.Now().Truncate(time.Second).Add(time.Second) // the stored time has no fraction
		record.Record.Acted = new(metav1.NewTime(roundedUp))
	}
	if isNew {
		a.describe(&record.Record, pods)
	}
	a.announce(&record.Record)
	return a.store(ctx, record)
}

// announce tells of a panic once. A line that anything could have sent has only its outcome told.
func (a *attempt) announce(r *api.NodeRecord) {
	if !a.announced && r.ReasonCode == api.NodeKernelPanic {
		a.announced = true
		a.Announcer.NodePanicked(r)
	}
}

func (a *attempt) describe(r *api.NodeRecord, pods []*corev1.Pod) {
	r.Outcome = api.OutcomePending
	r.Message = a.gasp.Message
	r.Proof = a.gasp.Proof
	r.Inferred = a.gasp.Inferred
	r.ReasonCode = api.Unknown
	if r.Inferred || a.trusted() {
		r.ReasonCode = api.NodeKernelPanic
	}
	r.Reason = wording.Node(r)
	setLog(r, a.LastGasps.Log(a.gasp.Panic))
	if bootOf(a.node) == a.gasp.BootID { // otherwise the pods are a later boot's
		r.Time = metav1.NewTime(a.gasp.arrived)
		setPods(r, a.Cache, pods, evidence.UnfinishedAt(a.gasp.arrived))
	}
	setSuspects(r, a.Cache, func() []*corev1.Pod { return pods })
}

func (a *attempt) store(ctx context.Context, record *api.NodeEpitaph) error {
	stored, err := a.Client.StoreNodeRecord(ctx, record)
	if err != nil {
		return fmt.Errorf("store the NodeEpitaph: %w", err)
	}
	a.stored = stored
	return nil
}

// finish closes the node's record last, so that whoever resumes it still makes the pods' records.
func (a *attempt) finish(ctx context.Context, plan fencing.Plan) error {
	if err := a.recordPods(ctx, plan); err != nil {
		return err
	}
	record := a.stored.DeepCopy()
	record.Record.Outcome = plan.Outcome
	record.Record.OutcomeReason = plan.Why
	a.writeDenials(&record.Record)
	if log := a.LastGasps.Log(a.gasp.Panic); log != "" { // more may have come since
		setLog(&record.Record, log)
	}
	if err := a.store(ctx, record); err != nil {
		return err
	}

	a.Outcomes.WithLabelValues(string(plan.Outcome)).Inc()
	if plan.Destroys() {
		a.Latency.Observe(time.Since(a.gasp.arrived).Seconds())
	}
	if a.announced {
		a.Announcer.NodeOutcome(a.stored)
	} else {
		a.Announcer.NodeVerdict(a.stored)
	}
	if plan == fencing.OverBudget {
		a.OverBudget.Inc()
		a.log.Error("the budget for panicked nodes is spent")
		a.Announcer.WarnNode(a.gasp.Node, "PanicBudgetSpent", plan.Why)
	}
	return nil
}
