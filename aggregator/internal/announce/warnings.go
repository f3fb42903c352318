package announce

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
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
)

// WarningReasons are those that are counted.
var WarningReasons = []string{limitNear, limitPassed, diskFilling, memoryGrowing}

// nextInLine is how many pods are told that they would be evicted.
const nextInLine = 3

// AgentEvent streams an event whose pods are named. A warning also becomes Events on its pods or its node.
func (a *Announcer) AgentEvent(event *epitaphv1.Event) {
	a.Publish(event)
	if event.Time != nil && time.Since(event.GetTime().AsTime()) > stale {
		return
	}
	switch {
	case event.GetStorageWarning() != nil:
		a.limit(event.GetPod(), limitNear, event.GetStorageWarning())
	case event.GetStorageOverrun() != nil:
		a.limit(event.GetPod(), limitPassed, event.GetStorageOverrun())
	case event.GetFilesystemWarning() != nil:
		a.filesystem(event.GetNode(), event.GetFilesystemWarning())
	case event.GetMemoryWarning() != nil:
		a.memory(event.GetPod(), event.GetMemoryWarning())
	case event.GetKernelReport() != nil:
		a.kernel(event.GetNode(), event.GetKernelReport())
	}
}

func (a *Announcer) kernel(node string, r *epitaphv1.KernelReport) {
	message := r.GetMessage() + " (signature " + r.GetSignature() + ")"
	if r.GetLeftOut() > 0 {
		message += fmt.Sprintf("; %d earlier reports were left out", r.GetLeftOut())
	}
	a.KernelReports.Inc()
	annotations := map[string]string{api.SignatureAnnotation: r.GetSignature(), api.KernelMessageAnnotation: r.GetMessage()}
	a.Events.addAnnotated(nodeReference(node), corev1.EventTypeWarning, api.KernelReportReason, text.Clean(message, maxMessageBytes), annotations)
}

func (a *Announcer) memory(pod *epitaphv1.PodRef, w *epitaphv1.MemoryWarning) {
	a.Warnings.WithLabelValues(memoryGrowing).Inc()
	a.warnRef(pod, memoryGrowing, fmt.Sprintf(`Container "%s" uses %s and grows by %s a minute. At this rate it reaches its memory limit of %s in %s.`,
		w.GetContainer(), text.Bytes(w.GetUsedBytes()), text.Bytes(w.GetGrowthBytesPerMinute()), text.Bytes(w.GetLimitBytes()),
		text.Span(w.GetTimeLeft().AsDuration())))
}

func (a *Announcer) limit(pod *epitaphv1.PodRef, reason string, use *epitaphv1.StorageUse) {
	key := verdict.LimitOf(use)
	subject, limit := key.Names()
	if key == (verdict.OverrunKey{}) {
		subject = "This pod"
	} else if key.Volume == "" {
		subject = `Container "` + key.Container + `"`
	}
	held := wire.Held(use)
	percent := 100 * float64(held) / float64(use.GetLimitBytes())
	message := fmt.Sprintf("%s holds %s, %.0f%% of its %s of %s.",
		subject, text.Bytes(held), percent, limit, text.Bytes(use.GetLimitBytes()))
	if use.GetLargestFile() != "" {
		message += fmt.Sprintf(` The file "%s" takes %s.`, use.GetLargestFile(), text.Bytes(use.GetLargestFileBytes()))
	}
	if use.GetDeletedOpenBytes() > 0 {
		message += fmt.Sprintf(" Deleted files that are still open take %s, which the kubelet does not count.",
			text.Bytes(use.GetDeletedOpenBytes()))
	}
	a.Warnings.WithLabelValues(reason).Inc()
	a.warnRef(pod, reason, message)
}

func (a *Announcer) filesystem(name string, w *epitaphv1.FilesystemWarning) {
	amount := func(n int64) string { return verdict.Amount(w.GetResource(), n) }
	state := fmt.Sprintf("%s of node %s has %s left of %s", w.GetFilesystem(), name, amount(w.GetAvailable()), amount(w.GetCapacity()))
	switch left := w.GetTimeLeft(); {
	case w.GetCleared():
		a.Events.add(nodeReference(name), corev1.EventTypeNormal, diskRecovered, state+".")
		return
	case left == nil:
		state += "."
	case left.AsDuration() <= 0:
		state += fmt.Sprintf(", and the kubelet evicts below %s.", amount(w.GetThreshold()))
	default:
		state += fmt.Sprintf(", and at this rate reaches the kubelet's threshold of %s in %s.",
			amount(w.GetThreshold()), text.Span(left.AsDuration()))
	}

	var growing, order []string
	for _, grower := range w.GetGrowers() {
		growing = append(growing, fmt.Sprintf("%s (%s/s)", a.podName(grower.GetPod()), amount(grower.GetPerSecond())))
		message := fmt.Sprintf("%s This pod grows by %s/s.", state, amount(grower.GetPerSecond()))
		for _, file := range grower.GetFiles() {
			message += " " + describe(file)
		}
		a.warnRef(grower.GetPod(), fillingDisk, message)
	}
	for i, pod := range w.GetEvictionOrder() {
		order = append(order, a.podName(pod))
		if i < nextInLine && w.GetCause() == wire.CauseForecast {
			a.warnRef(pod, evictionDue, fmt.Sprintf("%s This pod is number %d in the kubelet's eviction order.", state, i+1))
		}
	}
	if len(growing) > 0 {
		state += " Growing: " + strings.Join(growing, ", ") + "."
	}
	if len(order) > 0 {
		state += " The kubelet would evict: " + strings.Join(order, ", ") + "."
	}
	a.Warnings.WithLabelValues(diskFilling).Inc()
	a.WarnNode(name, diskFilling, state)
}

func (a *Announcer) podName(pod *epitaphv1.PodRef) string {
	if a.NameNeighbors && pod.GetName() != "" {
		return pod.GetNamespace() + "/" + pod.GetName()
	}
	return "pod " + pod.GetUid()
}

func describe(file *epitaphv1.GrowingFile) string {
	subject := "A file"
	if file.GetName() != "" {
		subject = `The file "` + file.GetName() + `"`
	}
	subject += " in " + verdict.Place(file.GetPlace())
	if file.GetDeleted() {
		subject += ", deleted but still open,"
	}
	return fmt.Sprintf("%s has %s and grows by %s/s.", subject, text.Bytes(file.GetBytes()), text.Bytes(file.GetBytesPerSecond()))
}
