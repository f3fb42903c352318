package announce

import (
	"log/slog"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// The aggregator's own problems become Events on its Deployment, where `kubectl epitaph status` finds them.

func (a *Announcer) problem(reason, message string) {
	own := &corev1.ObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Namespace: a.Namespace, Name: a.Deployment}
	a.warn(own, reason, message)
}

// NotWritten tells of a write to a pod that was given up, because it was denied or had no room. It does nothing for nil.
func (a *Announcer) NotWritten(pod *corev1.Pod, err error) {
	switch {
	case err == nil:
	case apiclient.IsFull(err):
		a.FullPods.Inc()
		slog.Warn("the pod has no room for its verdict", "namespace", pod.Namespace, "pod", pod.Name)
	default:
		a.Denied("pod", pod.Namespace+"/"+pod.Name, err)
	}
}

// Denied tells of a write to a "pod" or a "node" that the cluster's policies have refused.
func (a *Announcer) Denied(kind, name string, err error) {
	a.Denials.WithLabelValues(kind).Inc()
	slog.Warn("a write was denied", kind, name, "error", err)
	a.problem(api.WriteDeniedReason, "A write to the "+kind+" "+name+" was denied: "+err.Error())
}

// Stuck tells of a panic whose sequence keeps failing.
func (a *Announcer) Stuck(node string, err error) {
	a.problem(api.SequenceStuckReason, "The panic of node "+node+" cannot be dealt with: "+err.Error())
}
