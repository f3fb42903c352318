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

func every[T any](all []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(all, func(one T) bool { return !ok(one) })
}

func diskResource(name string) bool { return name == wire.Disk || name == wire.Inodes }

func cleanWarning(w *epitaphv1.FilesystemWarning) bool {
	return identifier(w.GetFilesystem()) &&
		diskResource(w.GetResource()) &&
		(w.GetCause() == wire.CauseLevel || w.GetCause() == wire.CauseForecast) &&
		w.GetCapacity() > 0 && w.GetAvailable() >= 0 &&
		len(w.GetGrowers()) <= wire.MaxGrowers && every(w.GetGrowers(), cleanGrower) &&
		len(w.GetEvictionOrder()) <= wire.MaxEvictionOrder && every(w.GetEvictionOrder(), cleanRef)
}

func cleanGrower(grower *epitaphv1.Grower) bool {
	for _, file := range grower.GetFiles() {
		file.Name = text.Clean(file.GetName(), wire.MaxFileNameBytes)
		if !validPlace(file.GetPlace()) {
			return false
		}
	}
	return cleanRef(grower.GetPod()) && len(grower.GetFiles()) <= wire.MaxGrowingFiles
}

var resources = []string{wire.Memory, wire.Disk, wire.Inodes, wire.PIDs}

// cleanStatus leaves the overruns, which are events, to clean.
func cleanStatus(report *epitaphv1.Status) bool {
	return len(report.GetOverruns()) <= wire.MaxOverruns &&
		len(report.GetPressures()) <= len(resources) && every(report.GetPressures(), cleanPressure) &&
		len(report.GetThreats()) <= wire.MaxThreats && every(report.GetThreats(), cleanThreat)
}

func cleanPressure(p *epitaphv1.Pressure) bool {
	for uid, holding := range p.GetPods() {
		if !identifier(uid) || !cleanHolding(holding) {
			return false
		}
	}
	return slices.Contains(resources, p.GetResource()) &&
		p.GetUsed() > 0 && amounts(p.GetUsed(), p.GetGrew()) &&
		len(p.GetPods()) <= wire.MaxPressurePods
}

func cleanThreat(t *epitaphv1.Threat) bool {
	if t.GetPodUid() != "" && (!identifier(t.GetPodUid()) || !cleanHolding(t.GetPodHolding())) {
		return false
	}
	return identifier(t.GetFilesystem()) &&
		diskResource(t.GetResource()) &&
		amounts(t.GetCapacity(), max(t.GetRoom(), -t.GetRoom())) &&
		amounts(t.GetGrowth().GetAmount(), t.GetGrowth().GetPerSecond()) &&
		amounts(t.GetPodGrowth().GetAmount(), t.GetPodGrowth().GetPerSecond())
}

func cleanHolding(h *epitaphv1.Holding) bool {
	if h == nil {
		return false
	}
	h.File = text.Clean(h.GetFile(), wire.MaxFileNameBytes)
	cleanNames(h.GetHolder())
	return amounts(h.GetHeld(), h.GetGrew(), h.GetDeletedOpen()) && h.GetRequest() >= 0 && (h.GetPlace() == nil || validPlace(h.GetPlace()))
}
