package announce

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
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
)

// WarningReasons are those that are counted.
var WarningReasons = []string{limitNear, limitPassed, diskFilling, memoryGrowing}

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
		if pod := a.Cache.PodNamed(event.GetPod().GetNamespace(), event.GetPod().GetName()); pod != nil {
			event.Workload = Workload(pod.Name, a.Cache.Owner(pod), podstate.Labels(pod, a.Labels))
		}
	}
	a.Publish(event)
}

// warning makes a warning's Events, and returns its sentence.
func (a *Announcer) warning(event *epitaphv1.Event) string {
	switch {
	case event.GetStorageWarning() != nil:
		return a.limit(event.GetPod(), limitNear, event.GetStorageWarning())
	case event.GetStorageOverrun() != nil:
		return a.limit(event.GetPod(), limitPassed, event.GetStorageOverrun())
	case event.GetFilesystemWarning() != nil:
		return a.filesystem(event.GetNode(), event.GetFilesystemWarning())
	case event.GetMemoryWarning() != nil:
		return a.memory(event.GetPod(), event.GetMemoryWarning())
	case event.GetKernelReport() != nil:
		return a.kernel(event.GetNode(), event.GetKernelReport())
	}
	return ""
}

func (a *Announcer) kernel(node string, r *epitaphv1.KernelReport) string {
	message := r.GetMessage() + " (signature " + r.GetSignature() + ")"
	if r.GetLeftOut() > 0 {
		message += fmt.Sprintf("; %d earlier reports were left out", r.GetLeftOut())
	}
	a.KernelReports.Inc()
	annotations := map[string]string{api.SignatureAnnotation: r.GetSignature(), api.KernelMessageAnnotation: r.GetMessage()}
	a.Events.addAnnotated(nodeReference(node), corev1.EventTypeWarning, api.KernelReportReason, text.Clean(message, maxMessageBytes), annotations)
	return message
}

func (a *Announcer) memory(pod *epitaphv1.PodRef, w *epitaphv1.MemoryWarning) string {
	a.Warnings.WithLabelValues(memoryGrowing).Inc()
	message := fmt.Sprintf(`Container "%s" uses %s and grows by %s a minute. At this rate it reaches its memory limit of %s in %s.`,
		w.GetContainer(), text.Bytes(w.GetUsedBytes()), text.Bytes(w.GetGrowthBytesPerMinute()), text.Bytes(w.GetLimitBytes()),
		text.Span(w.GetTimeLeft().AsDuration()))
	a.warnRef(pod, memoryGrowing, message)
	return message
}

func (a *Announcer) limit(pod *epitaphv1.PodRef, reason string, use *epitaphv1.StorageUse) string {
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
	return message
}

func (a *Announcer) filesystem(name string, w *epitaphv1.FilesystemWarning) string {
	amount := func(n int64) string { return verdict.Amount(w.GetResource(), n) }
	state := fmt.Sprintf("%s of node %s has %s left of %s", w.GetFilesystem(), name, amount(w.GetAvailable()), amount(w.GetCapacity()))
	switch left := w.GetTimeLeft(); {
	case w.GetCleared():
		a.Events.add(nodeReference(name), corev1.EventTypeNormal, diskRecovered, state+".")
		return state + "."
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
			place := fmt.Sprintf("%s This pod is number %d in the kubelet's eviction order.", state, i+1)
			a.warnRef(pod, evictionDue, place+a.neighborToBlame(pod, w.GetGrowers()))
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
	return state
}

// neighborToBlame is a sentence for a pod that is not the one that grows fastest, and otherwise empty.
func (a *Announcer) neighborToBlame(pod *epitaphv1.PodRef, growers []*epitaphv1.Grower) string {
	if len(growers) == 0 || growers[0].GetPod().GetUid() == pod.GetUid() {
		return ""
	}
	fastest := growers[0].GetPod()
	name := a.podName(fastest)
	if fastest.GetNamespace() == pod.GetNamespace() {
		name = fastest.GetName()
	}
	if slices.ContainsFunc(growers, func(g *epitaphv1.Grower) bool { return g.GetPod().GetUid() == pod.GetUid() }) {
		return " A neighbor grows faster: " + name + "."
	}
	return " The cause is a neighbor that grows: " + name + "."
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
