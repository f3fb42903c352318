package watch

import (
	"cmp"

	"google.golang.org/protobuf/types/known/timestamppb"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Workload takes a pod's top-level owner, which may be nil.
func Workload(pod string, owner *api.Owner, labels map[string]string) *epitaphv1.Workload {
	w := (&api.LostPod{Name: pod, Owner: owner}).Workload()
	return &epitaphv1.Workload{Kind: w.Kind, Name: w.Name, Labels: labels}
}

// podEvent is a stored record for the Watch stream.
func podEvent(e *api.PodEpitaph) *epitaphv1.Event {
	r := &e.Record
	container, run := r.OwnRun()
	return &epitaphv1.Event{
		Node:     r.NodeName,
		Pod:      &epitaphv1.PodRef{Uid: string(r.PodUID), Namespace: e.Namespace, Name: r.PodName},
		Workload: Workload(r.PodName, r.Owner, r.Labels),
		Kind: &epitaphv1.Event_PodVerdict{PodVerdict: &epitaphv1.PodVerdict{
			ReasonCode: string(r.ReasonCode), Reason: r.Reason, Caller: r.Caller, Fault: string(r.Fault),
			Retryable: string(r.Retryable), Container: container, Restart: r.Restart,
			Advice: cmp.Or(r.Advice, r.GeneralAdvice()), Facts: r.Facts.Proto(), Run: run.ID, Ended: timestamppb.New(r.Time.Time),
			Record: e.Name, IgnoredByJob: r.IgnoredByJob,
		}},
	}
}

// NodeEvent is a stored record for the Watch stream.
func NodeEvent(e *api.NodeEpitaph) *epitaphv1.Event {
	r := &e.Record
	return &epitaphv1.Event{Node: r.NodeName, Kind: &epitaphv1.Event_NodeVerdict{NodeVerdict: &epitaphv1.NodeVerdict{
		ReasonCode: string(r.ReasonCode), Reason: r.Reason, BootId: r.BootID, Record: e.Name,
		Outcome: string(r.Outcome), Signature: r.Signature, Inferred: r.Inferred,
		OutcomeReason: r.OutcomeReason, Died: timestamppb.New(r.Time.Time),
	}}}
}
