package announce

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// The reasons of the Events.
const (
	limitNear     = "StorageLimitNear"
	limitPassed   = "StorageLimitPassed"
	diskFilling   = "DiskFilling"
	diskRecovered = "DiskNoLongerFilling"
	fillingDisk   = "FillingDisk"
	evictionDue   = "EvictionLikely"
	memoryGrowing = "MemoryGrowing"
	stalled       = "Stalled"
)

// WarningReasons are those that are counted.
var WarningReasons = []string{limitNear, limitPassed, diskFilling, memoryGrowing, stalled}

// nextInLine is how many pods are told that they would be evicted.
const nextInLine = 3

// AgentEvent streams an event whose pods are named. A warning also becomes Events on its pods or its node.
func (a *Announcer) AgentEvent(event *epitaphv1.Event) {
	event.Message = ""
	event.Workload = nil
	if event.Time == nil || time.Since(event.GetTime().AsTime()) <= stale {
		event.Message = text.Clean(a.warning(event), maxMessageBytes)
	}
	if event.GetMessage() != "" && event.Pod != nil {
		if pod := a.Cache.PodWithUID(types.UID(event.GetPod().GetUid())); pod != nil && pod.Name == event.GetPod().GetName() {
			event.Workload = watch.Workload(pod.Name, a.Cache.Owner(pod), podstate.Labels(pod, a.Labels))
		}
	}
	a.Hub.Publish(event)
}

// warning makes a warning's Events, and returns its sentence.
func (a *Announcer) warning(event *epitaphv1.Event) string {
	switch {
	case event.GetStorageWarning() != nil:
		return a.podWarning(event.GetPod(), limitNear, wording.StorageUse(event.GetStorageWarning()))
	case event.GetStorageOverrun() != nil:
		return a.podWarning(event.GetPod(), limitPassed, wording.StorageUse(event.GetStorageOverrun()))
	case event.GetFilesystemWarning() != nil:
		return a.filesystem(event.GetNode(), event.GetFilesystemWarning())
	case event.GetMemoryWarning() != nil:
		return a.podWarning(event.GetPod(), memoryGrowing, wording.MemoryGrowing(event.GetMemoryWarning()))
	case event.GetStallWarning() != nil:
		return a.podWarning(event.GetPod(), stalled, wording.Stalled(event.GetStallWarning()))
	case event.GetKernelReport() != nil:
		return a.kernel(event.GetNode(), event.GetKernelReport())
	}
	return ""
}

func (a *Announcer) kernel(node string, r *epitaphv1.KernelReport) string {
	message := wording.KernelReport(r)
	a.KernelReports.Inc()
	annotations := map[string]string{api.SignatureAnnotation: r.GetSignature(), api.KernelMessageAnnotation: r.GetMessage()}
	a.Events.addAnnotated(nodeReference(node), corev1.EventTypeWarning, api.KernelReportReason, text.Clean(message, maxMessageBytes), annotations)
	return message
}

func (a *Announcer) podWarning(pod *epitaphv1.PodRef, reason, message string) string {
	a.Warnings.WithLabelValues(reason).Inc()
	a.warnRef(pod, reason, message)
	return message
}

func (a *Announcer) filesystem(node string, w *epitaphv1.FilesystemWarning) string {
	words := wording.Filesystem{Node: node, Warning: w, NameNeighbors: a.NameNeighbors}
	message := words.ToNode()
	if w.GetCleared() {
		a.Events.add(nodeReference(node), corev1.EventTypeNormal, diskRecovered, message)
		return message
	}
	for _, grower := range w.GetGrowers() {
		a.warnRef(grower.GetPod(), fillingDisk, words.ToGrower(grower))
	}
	for i, pod := range w.GetEvictionOrder() {
		if i < nextInLine && w.GetCause() == wire.CauseForecast {
			a.warnRef(pod, evictionDue, words.ToNextInLine(i))
		}
	}
	a.Warnings.WithLabelValues(diskFilling).Inc()
	a.WarnNode(node, diskFilling, message)
	return message
}
