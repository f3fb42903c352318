package podrecords

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// stale is the age beyond which a death is no news, as for the pods that a first install finds.
const stale = time.Hour

// Herald announces stored verdicts.
type Herald struct {
	Cluster string
	Events  record.EventRecorder
	Log     *slog.Logger
	Publish func(*epitaphv1.Event)
	// Verdicts counts by code, and Terminations the abnormal ones by namespace too.
	Verdicts     *prometheus.CounterVec
	Terminations *Terminations
}

// Announce streams a verdict. With news, it also counts it, and gives an abnormal end its Events and its log line.
// A verdict that only rewords an earlier one is no news.
func (h *Herald) Announce(pod *corev1.Pod, owner *api.Owner, v verdict.Verdict, news bool) {
	h.Publish(v.Event(pod))
	if !news {
		return
	}
	h.Verdicts.WithLabelValues(string(v.Code)).Inc()
	if v.Routine {
		return
	}
	h.Terminations.add(tallyKey{v.Code, pod.Namespace}, time.Now())
	h.Log.Info("pod died", "cluster", h.Cluster, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID, "node", pod.Spec.NodeName,
		"owner", owner, "ended", v.Time, "restart", v.Stage == verdict.Restarted, "container", v.Container,
		"code", v.Code, "fault", v.Fault, "retryable", v.Retryable, "caller", v.Caller, "reason", v.Reason)
	if time.Since(v.Time) > stale {
		return
	}
	h.Warn(pod, string(v.Code), v.Reason)
	if owner != nil && owner.Kind != "Node" { // a static pod's owner has no namespace
		reference := &corev1.ObjectReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name, UID: owner.UID}
		h.Events.Event(reference, corev1.EventTypeWarning, string(v.Code), text.Clean("Pod "+pod.Name+": "+v.Reason, 1024))
	}
}

// Warn puts an Event on a pod.
func (h *Herald) Warn(pod *corev1.Pod, reason, message string) {
	h.Events.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, corev1.EventTypeWarning, reason, message)
}
