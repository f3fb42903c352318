// Package noderecords makes, announces and bounds the NodeEpitaphs.
package noderecords

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxRecordedPods = 1000

// Registrar fills in records, and announces them.
type Registrar struct {
	Cache   *kube.Cache
	Events  record.EventRecorder
	Publish func(*epitaphv1.Event)
	// Deaths counts records by their code.
	Deaths *prometheus.CounterVec
}

// Name is the same for all that is learnt of one boot, so a boot has one record.
func Name(node, bootID string) string {
	sum := sha256.Sum256([]byte(node + "/" + bootID))
	return fmt.Sprintf("%s-%x", strings.TrimRight(node[:min(len(node), 240)], ".-"), sum[:5])
}

// Open returns a copy of the stored record, or a new one, to be filled in. A record that was withdrawn starts afresh.
func Open(stored *api.NodeEpitaph, node *corev1.Node, bootID string, at time.Time) *api.NodeEpitaph {
	e := &api.NodeEpitaph{ObjectMeta: metav1.ObjectMeta{Name: Name(node.Name, bootID)}}
	if stored != nil {
		e = stored.DeepCopy()
	}
	if stored == nil || stored.Record.Withdrawn() {
		e.Record = api.NodeRecord{
			NodeName: node.Name, NodeUID: node.UID, BootID: bootID, Time: metav1.NewTime(at), Proof: api.ProofNone,
			NodeLabels: node.Labels, NodeTaints: node.Spec.Taints,
		}
	}
	if node.Status.NodeInfo.BootID == bootID {
		e.Record.KernelRelease = text.Clean(node.Status.NodeInfo.KernelVersion, 128)
	}
	return e
}

// SetLog keeps a log, and what it says.
func SetLog(r *api.NodeRecord, log string) {
	report := kernellog.Of(log)
	if r.Inferred { // this points to the last oops, and not to one that the kernel survived
		report = kernellog.Of(log + "\n" + kernellog.PanicPrefix + "Fatal exception")
	} else if !report.Panic { // the log has lost the line
		report = kernellog.Of(log + "\n" + kernellog.PanicPrefix + r.Message)
	}
	r.KernelLog = log
	r.KernelRelease = cmp.Or(r.KernelRelease, report.Release)
	r.Cause = string(report.Cause)
	r.Function = report.Function
	r.Module = report.Module
	r.Task = report.Task
	r.Signature = report.Signature
}

// SetPods lists the pods for which died gives true, with the IDs of their containers that died.
func (g *Registrar) SetPods(r *api.NodeRecord, pods []*corev1.Pod, died func(*corev1.Pod) (ids []string, lost bool)) {
	r.Pods, r.PodCount = nil, 0
	for _, pod := range pods {
		ids, lost := died(pod)
		if !lost {
			continue
		}
		r.PodCount++
		if r.PodCount > maxRecordedPods {
			continue
		}
		entry := api.LostPod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Containers: ids}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
			entry.Controller = text.Clean(owner.Kind+"/"+owner.Name, 320)
			entry.Owner = g.Cache.Owner(pod)
		}
		r.Pods = append(r.Pods, entry)
	}
}

// Announce tells of a record that was finished or changed.
func (g *Registrar) Announce(e *api.NodeEpitaph) {
	r := &e.Record
	g.Deaths.WithLabelValues(string(r.ReasonCode)).Inc()
	slog.Info("a node died", "node", r.NodeName, "record", e.Name, "code", r.ReasonCode, "reason", r.Reason, "signature", r.Signature,
		"suspects", r.Suspects, "outcome", r.Outcome, "because", r.OutcomeReason)
	message := r.Reason + " " + r.OutcomeReason
	if len(r.Suspects) > 0 {
		message += " A workload is a suspect."
	}
	g.Warn(r.NodeName, string(r.ReasonCode), message+" See the NodeEpitaph "+e.Name+".")
	g.Publish(Event(e))
}

// Event is a record for the Watch stream.
func Event(e *api.NodeEpitaph) *epitaphv1.Event {
	r := &e.Record
	return &epitaphv1.Event{Node: r.NodeName, Kind: &epitaphv1.Event_NodeVerdict{NodeVerdict: &epitaphv1.NodeVerdict{
		ReasonCode: string(r.ReasonCode), Reason: r.Reason, BootId: r.BootID, Record: e.Name, Outcome: string(r.Outcome), Signature: r.Signature, Inferred: r.Inferred,
	}}}
}

// Warn puts an Event on a Node.
func (g *Registrar) Warn(node, reason, message string) {
	g.Events.Event(apiclient.NodeReference(node), corev1.EventTypeWarning, reason, text.Clean(message, 1024))
}
