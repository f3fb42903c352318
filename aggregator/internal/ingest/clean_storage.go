package ingest

import (
	"slices"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxAmount is 8 PiB, so that the sum of a node's pods cannot overflow.
const maxAmount = 1 << 53

func amounts(all ...int64) bool {
	return !slices.ContainsFunc(all, func(n int64) bool { return n < 0 || n > maxAmount })
}

func optional(name string) bool { return name == "" || identifier(name) }

func validPlace(place *epitaphv1.Place) bool {
	return identifier(place.GetKind()) && identifier(place.GetName())
}

// cleanRef drops the names, which are for the aggregator to fill in.
func cleanRef(ref *epitaphv1.PodRef) bool {
	if ref != nil {
		ref.Namespace, ref.Name = "", ""
	}
	return identifier(ref.GetUid())
}

func cleanUse(use *epitaphv1.StorageUse) bool {
	use.LargestFile = text.Clean(use.GetLargestFile(), wire.MaxFileNameBytes)
	return optional(use.GetVolume()) && optional(use.GetContainer()) && use.GetLimitBytes() > 0 &&
		amounts(use.GetUsedBytes(), use.GetDeletedOpenBytes(), use.GetLargestFileBytes())
}

func cleanWarning(w *epitaphv1.FilesystemWarning) bool {
	ok := identifier(w.GetFilesystem()) && slices.Contains([]string{wire.Disk, wire.Inodes}, w.GetResource()) &&
		slices.Contains([]string{wire.CauseLevel, wire.CauseForecast}, w.GetCause()) && w.GetCapacity() > 0 && w.GetAvailable() >= 0 &&
		len(w.GetGrowers()) <= wire.MaxGrowers && len(w.GetEvictionOrder()) <= wire.MaxEvictionOrder
	for _, ref := range w.GetEvictionOrder() {
		ok = ok && cleanRef(ref)
	}
	for _, grower := range w.GetGrowers() {
		ok = ok && cleanRef(grower.GetPod()) && len(grower.GetFiles()) <= wire.MaxGrowingFiles
		for _, file := range grower.GetFiles() {
			file.Name, ok = text.Clean(file.GetName(), wire.MaxFileNameBytes), ok && validPlace(file.GetPlace())
		}
	}
	return ok
}

// cleanStatus leaves the overruns to clean.
func cleanStatus(report *epitaphv1.Status) bool {
	resources := []string{wire.Memory, wire.Disk, wire.Inodes, wire.PIDs}
	ok := len(report.GetOverruns()) <= wire.MaxOverruns && len(report.GetPressures()) <= len(resources)
	for _, p := range report.GetPressures() {
		ok = ok && slices.Contains(resources, p.GetResource()) && p.GetUsed() > 0 && amounts(p.GetUsed(), p.GetGrew()) && len(p.GetPods()) <= wire.MaxPressurePods
		for uid, h := range p.GetPods() {
			ok = ok && identifier(uid) && cleanHolding(h)
		}
	}
	ok = ok && len(report.GetThreats()) <= wire.MaxThreats
	for _, t := range report.GetThreats() {
		ok = ok && identifier(t.GetFilesystem()) && slices.Contains([]string{wire.Disk, wire.Inodes}, t.GetResource()) &&
			amounts(t.GetCapacity(), max(t.GetRoom(), -t.GetRoom()), t.GetGrowth().GetAmount(), t.GetGrowth().GetPerSecond(), t.GetPodGrowth().GetAmount(), t.GetPodGrowth().GetPerSecond()) &&
			(t.GetPodUid() == "" || identifier(t.GetPodUid()) && cleanHolding(t.GetPodHolding()))
	}
	return ok
}

func cleanHolding(h *epitaphv1.Holding) bool {
	if h == nil {
		return false
	}
	h.File = text.Clean(h.GetFile(), wire.MaxFileNameBytes)
	cleanNames(h.GetHolder())
	return amounts(h.GetHeld(), h.GetGrew(), h.GetDeletedOpen()) && h.GetRequest() >= 0 && (h.GetPlace() == nil || validPlace(h.GetPlace()))
}
