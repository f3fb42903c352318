package announce

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// PodVerdict streams and counts a stored verdict. An abnormal end also gets its log line, and Events on the pod and
// its owner.
func (a *Announcer) PodVerdict(pod *corev1.Pod, owner *api.Owner, v verdict.Verdict) {
	a.Reworded(pod, owner, v)
	a.PodVerdicts.WithLabelValues(string(v.Code)).Inc()
	if v.Routine {
		return
	}
	a.Terminations.add(seriesKey{v.Code, pod.Namespace}, time.Now())
	a.Log.Info("pod died",
		"cluster", a.Cluster, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID, "node", pod.Spec.NodeName,
		"owner", owner, "ended", v.Time, "restart", v.Restart, "container", v.Container,
		"code", v.Code, "fault", v.Fault, "retryable", v.Retryable, "caller", v.Caller, "reason", v.Reason)
	if time.Since(v.Time) > stale {
		return
	}
	if owner == nil || owner.Kind == "Node" { // a static pod's owner has no namespace
		a.WarnPod(pod, string(v.Code), v.Reason)
		return
	}
	subject := corev1.ObjectReference{
		APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID,
	}
	toOwner := "Pod " + pod.Name + ": " + v.Reason
	if !a.merges(stormKey{subject, string(v.Code)}, toOwner) {
		a.WarnPod(pod, string(v.Code), v.Reason)
		a.warn(&subject, string(v.Code), toOwner)
	}
}

// Reworded only streams a verdict. It is for one that has been announced before in other words.
func (a *Announcer) Reworded(pod *corev1.Pod, owner *api.Owner, v verdict.Verdict) {
	streamedVerdict := &epitaphv1.PodVerdict{
		ReasonCode: string(v.Code), Reason: v.Reason, Caller: v.Caller, Fault: string(v.Fault),
		Retryable: string(v.Retryable), Container: v.Container, Restart: v.Restart, Routine: v.Routine,
		Advice: v.Advice, Facts: v.Facts, Run: evidence.ShortID(v.Run), Ended: timestamppb.New(v.Time),
	}
	if !v.Routine {
		streamedVerdict.Record = podrecords.Name(pod)
	}
	a.Publish(&epitaphv1.Event{
		Node:     pod.Spec.NodeName,
		Pod:      refOf(pod),
		Workload: Workload(pod.Name, owner, podstate.Labels(pod, a.Labels)),
		Kind:     &epitaphv1.Event_PodVerdict{PodVerdict: streamedVerdict},
	})
}

// Workload takes a pod's top-level owner, which may be nil.
func Workload(pod string, owner *api.Owner, labels map[string]string) *epitaphv1.Workload {
	w := (&api.LostPod{Name: pod, Owner: owner}).Workload()
	return &epitaphv1.Workload{Kind: w.Kind, Name: w.Name, Labels: labels}
}

// PodEvent is a stored record for the Watch stream.
func PodEvent(e *api.PodEpitaph) *epitaphv1.Event {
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
			Record: e.Name,
		}},
	}
}

// Remedy tells of a try at evicting a pod.
func (a *Announcer) Remedy(pod *corev1.Pod, cause, outcome, message string) {
	a.Remedies.WithLabelValues(cause, outcome).Inc()
	a.WarnPod(pod, "Remedy"+outcome, message)
	a.Log.Info("remedy",
		"cluster", a.Cluster, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID, "node", pod.Spec.NodeName,
		"cause", cause, "outcome", outcome, "message", message)
	a.Publish(&epitaphv1.Event{
		Node: pod.Spec.NodeName,
		Pod:  refOf(pod),
		Kind: &epitaphv1.Event_Remedy{Remedy: &epitaphv1.Remedy{Cause: cause, Outcome: outcome, Message: message}},
	})
}
