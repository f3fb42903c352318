package panics

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
)

func (a *attempt) recordName() string { return noderecords.Name(a.gasp.Node, a.gasp.BootID) }

func panicOf(r *api.NodeRecord) lastgasp.Panic {
	return lastgasp.Panic{Node: r.NodeName, BootID: r.BootID, Proof: r.Proof, Message: r.Message, Inferred: r.Inferred}
}

// loadRecord reports whether there is anything to do for this boot.
func (a *attempt) loadRecord(ctx context.Context) (open bool, err error) {
	a.stored, err = a.Writer.Record(ctx, a.recordName())
	if err != nil {
		return false, fmt.Errorf("read the NodeEpitaph: %w", err)
	}
	if a.stored == nil || a.proofIsNew() {
		return true, nil
	}
	a.gasp.Panic = panicOf(&a.stored.Record)
	return a.stored.Record.Outcome == api.OutcomePending, nil
}

// proofIsNew reports whether the line says more than the boot's record does.
func (a *attempt) proofIsNew() bool {
	r := &a.stored.Record
	return !r.Proof.Saved() && (a.gasp.Weight() > panicOf(r).Weight() || r.Withdrawn() && a.gasp.arrived.After(r.Returned.Time))
}

// record stores the death and, for a plan that destroys, that the budget has been spent on it.
func (a *attempt) record(ctx context.Context, pods []*corev1.Pod, p plan) error {
	fresh := a.stored == nil || a.proofIsNew()
	if !fresh && (!p.destroys() || a.stored.Record.Acted != nil) {
		return nil
	}
	record := noderecords.Open(a.stored, a.node, a.gasp.BootID, a.gasp.arrived)
	r := &record.Record
	if p.destroys() {
		r.Acted = new(metav1.NewTime(time.Now().Truncate(time.Second).Add(time.Second))) // the stored time has no fraction
	}
	if !fresh {
		return a.store(ctx, record)
	}
	r.ReasonCode = api.NodeKernelPanic
	r.Reason = `The kernel panicked: "` + a.gasp.Message + `".`
	r.Outcome = api.OutcomePending
	r.Message = a.gasp.Message
	r.Proof = a.gasp.Proof
	r.Inferred = a.gasp.Inferred
	if r.Inferred {
		r.Reason = `The kernel reported "` + r.Message + `" and fell silent, so a panic is inferred.`
	} else if !a.trusted() {
		r.ReasonCode = api.Unknown
		r.Reason = `The node fell silent after a panic line that anything on it could have sent: "` + r.Message + `".`
	}
	noderecords.SetLog(r, a.KernelLog(a.gasp.Panic))
	if a.sameBoot(a.node) == nil { // or the pods are a later boot's
		r.Time = metav1.NewTime(a.gasp.arrived)
		a.Registrar.SetPods(r, pods, verdict.Unfinished)
	}
	a.Registrar.Accuse(r)
	return a.store(ctx, record)
}

func (a *attempt) store(ctx context.Context, record *api.NodeEpitaph) error {
	stored, err := a.Writer.StoreRecord(ctx, record)
	if err != nil {
		return fmt.Errorf("store the NodeEpitaph: %w", err)
	}
	a.stored = stored
	return nil
}

// finish closes the record last, so that whoever resumes it still makes the pods' own.
func (a *attempt) finish(ctx context.Context, p plan) error {
	if err := a.recordPods(ctx, p); err != nil {
		return err
	}
	record := a.stored.DeepCopy()
	r := &record.Record
	r.Outcome, r.OutcomeReason = p.outcome, p.why
	if log := a.KernelLog(a.gasp.Panic); log != "" { // more may have come since
		noderecords.SetLog(r, log)
	}
	if err := a.store(ctx, record); err != nil {
		return err
	}
	a.Outcomes.WithLabelValues(string(r.Outcome)).Inc()
	if p.destroys() {
		a.Latency.Observe(time.Since(a.gasp.arrived).Seconds())
	}
	a.Registrar.Announce(a.stored)
	if p == overBudget {
		a.Refusals.Inc()
		a.log.Error("the budget for panicked nodes is spent")
		a.Registrar.Warn(r.NodeName, "PanicBudgetSpent", p.why)
	}
	return nil
}
