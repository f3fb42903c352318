// Package announce tells of what has been stored or seen, for pods and nodes alike: as Kubernetes Events, log lines,
// counts, and events on the Watch stream.
package announce

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// stale is the age beyond which something gets no Event, as when it is replayed after an outage.
	stale           = time.Hour
	maxMessageBytes = 1024
)

// Announcer never waits.
type Announcer struct {
	// Namespace is Epitaph's own.
	Cluster, Namespace string
	// Deployment is the aggregator's own.
	Deployment string
	Cache      *kube.Cache
	// Labels are the pod labels that events on the stream carry.
	Labels []string
	Events *EventWriter
	// Log gets a line for each abnormal end of a pod, and for each remedy.
	Log *slog.Logger
	Hub *watch.Hub
	// NameNeighbors names pods in a Node's Events, which are kept in the namespace "default".
	NameNeighbors bool
	Counters

	storms storms
}

// Counters are the metrics of what is announced.
type Counters struct {
	// PodVerdicts and NodeVerdicts count by code, and Terminations the pods' abnormal ends by namespace too.
	PodVerdicts, NodeVerdicts *prometheus.CounterVec
	Terminations              *Terminations
	// Warnings counts by reason, and Remedies by cause and outcome.
	Warnings, Remedies *prometheus.CounterVec
	KernelReports      prometheus.Counter
	// Denials counts writes that a policy refused, by the kind of object, and FullPods verdicts that had no room on their pod.
	Denials  *prometheus.CounterVec
	FullPods prometheus.Counter
}

// WarnPod puts an Event on a pod.
func (a *Announcer) WarnPod(pod *corev1.Pod, reason, message string) {
	a.warnRef(refOf(pod), reason, message)
}

// warnRef does nothing for a pod whose name is not known.
func (a *Announcer) warnRef(pod *epitaphv1.PodRef, reason, message string) {
	if pod.GetName() == "" {
		return
	}
	subject := &corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.GetNamespace(), Name: pod.GetName(), UID: types.UID(pod.GetUid()),
	}
	a.warn(subject, reason, message)
}

// WarnNode puts an Event on a Node.
func (a *Announcer) WarnNode(node, reason, message string) {
	a.warn(nodeReference(node), reason, message)
}

func (a *Announcer) warn(subject *corev1.ObjectReference, reason, message string) {
	a.Events.add(subject, corev1.EventTypeWarning, reason, text.Clean(message, maxMessageBytes))
}

// nodeReference has the name as the UID, as the kubelet's Events do. kubectl describe looks for that.
func nodeReference(name string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name)}
}

func refOf(pod *corev1.Pod) *epitaphv1.PodRef {
	return &epitaphv1.PodRef{Uid: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name}
}
