package ingest

import (
	"slices"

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

func validUse(use *epitaphv1.StorageUse) bool {
	return optional(use.GetVolume()) && optional(use.GetContainer()) && use.GetLimitBytes() > 0 &&
		amounts(use.GetUsedBytes(), use.GetDeletedOpenBytes(), use.GetLargestFileBytes())
}

func every[T any](all []T, ok func(T) bool) bool {
	return !slices.ContainsFunc(all, func(one T) bool { return !ok(one) })
}

func diskResource(name string) bool { return name == wire.Disk || name == wire.Inodes }

func validWarning(w *epitaphv1.FilesystemWarning) bool {
	return identifier(w.GetFilesystem()) &&
		diskResource(w.GetResource()) &&
		(w.GetCause() == wire.CauseLevel || w.GetCause() == wire.CauseForecast) &&
		w.GetCapacity() > 0 && w.GetAvailable() >= 0 && amounts(w.GetOutsidePodsPerSecond()) &&
		len(w.GetGrowers()) <= wire.MaxGrowers && every(w.GetGrowers(), validGrower) &&
		len(w.GetEvictionOrder()) <= wire.MaxEvictionOrder && every(w.GetEvictionOrder(), cleanRef)
}

func validGrower(grower *epitaphv1.Grower) bool {
	inAPlace := func(file *epitaphv1.GrowingFile) bool { return validPlace(file.GetPlace()) }
	return cleanRef(grower.GetPod()) && len(grower.GetFiles()) <= wire.MaxGrowingFiles && every(grower.GetFiles(), inAPlace)
}

var resources = []string{wire.Memory, wire.Disk, wire.Inodes, wire.PIDs}

// cleanStatus is clean for a status. Its overruns are events, which are still to be checked as such.
func cleanStatus(report *epitaphv1.Status) bool {
	wire.CleanStrings(report, fileBytes)
	return len(report.GetOverruns()) <= wire.MaxOverruns &&
		len(report.GetPressures()) <= len(resources) && every(report.GetPressures(), validPressure) &&
		len(report.GetThreats()) <= wire.MaxThreats && every(report.GetThreats(), validThreat)
}

func validPressure(p *epitaphv1.Pressure) bool {
	for uid, holding := range p.GetPods() {
		if !identifier(uid) || !validHolding(holding) {
			return false
		}
	}
	return slices.Contains(resources, p.GetResource()) &&
		p.GetUsed() > 0 && amounts(p.GetUsed(), p.GetGrew()) &&
		len(p.GetPods()) <= wire.MaxPressurePods
}

func validThreat(t *epitaphv1.Threat) bool {
	if t.GetPodUid() != "" && (!identifier(t.GetPodUid()) || !validHolding(t.GetPodHolding())) {
		return false
	}
	return identifier(t.GetFilesystem()) &&
		diskResource(t.GetResource()) &&
		amounts(t.GetCapacity(), max(t.GetRoom(), -t.GetRoom())) &&
		amounts(t.GetGrowth().GetAmount(), t.GetGrowth().GetPerSecond()) &&
		amounts(t.GetPodGrowth().GetAmount(), t.GetPodGrowth().GetPerSecond())
}

func validHolding(h *epitaphv1.Holding) bool {
	if h == nil {
		return false
	}
	return amounts(h.GetHeld(), h.GetGrew(), h.GetDeletedOpen()) && h.GetRequest() >= 0 && (h.GetPlace() == nil || validPlace(h.GetPlace()))
}
