package announce

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/watch"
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
	series := seriesKey{code: v.Code, fault: v.Fault, class: v.Facts.GetError().GetClass(), namespace: pod.Namespace}
	if owner != nil {
		series.workloadKind, series.workload = owner.Kind, owner.Name
	}
	a.Terminations.add(series, time.Now())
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
	subject := ownerReference(pod.Namespace, owner)
	toOwner := "Pod " + pod.Name + ": " + v.Reason
	if !a.merges(stormKey{*subject, string(v.Code)}, toOwner) {
		a.WarnPod(pod, string(v.Code), v.Reason)
		a.warn(subject, string(v.Code), toOwner)
	}
}

func ownerReference(namespace string, owner *api.Owner) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: namespace, Name: owner.Name, UID: owner.UID}
}

// Reworded only streams a verdict. It is for one that has been announced before in other words.
func (a *Announcer) Reworded(pod *corev1.Pod, owner *api.Owner, v verdict.Verdict) {
	streamedVerdict := &epitaphv1.PodVerdict{
		ReasonCode: string(v.Code), Reason: v.Reason, Caller: v.Caller, Fault: string(v.Fault),
		Retryable: string(v.Retryable), Container: v.Container, Restart: v.Restart, Routine: v.Routine,
		Advice: v.Advice, Facts: v.Facts, Run: podstate.ShortID(v.Run), Ended: timestamppb.New(v.Time),
		IgnoredByJob: v.IgnoredByJob,
	}
	if !v.Routine {
		streamedVerdict.Record = podrecords.Name(pod)
	}
	a.Hub.Publish(&epitaphv1.Event{
		Node:     pod.Spec.NodeName,
		Pod:      refOf(pod),
		Workload: watch.Workload(pod.Name, owner, podstate.Labels(pod, a.Labels)),
		Kind:     &epitaphv1.Event_PodVerdict{PodVerdict: streamedVerdict},
	})
}

// Remedy tells of a try at evicting a pod.
func (a *Announcer) Remedy(pod *corev1.Pod, cause, outcome, message string) {
	a.Remedies.WithLabelValues(cause, outcome).Inc()
	a.WarnPod(pod, "Remedy"+outcome, message)
	a.Log.Info("remedy",
		"cluster", a.Cluster, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID, "node", pod.Spec.NodeName,
		"cause", cause, "outcome", outcome, "message", message)
	a.Hub.Publish(&epitaphv1.Event{
		Node: pod.Spec.NodeName,
		Pod:  refOf(pod),
		Kind: &epitaphv1.Event_Remedy{Remedy: &epitaphv1.Remedy{Cause: cause, Outcome: outcome, Message: message}},
	})
}
