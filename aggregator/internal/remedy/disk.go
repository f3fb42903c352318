package remedy

import (
	"time"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// actWithin leaves a job as long as it can to finish by itself, and a kubelet enough time to remove its volumes.
	actWithin = time.Minute
	// An eviction averts the pressure if the others then need avertFor to bring it back.
	avertFor = 5 * time.Minute
	// A culprit holds this part of the filesystem beyond its request. On a disk that is nearly full of other things,
	// whoever writes a log is the only one that grows.
	leastShare = 20
	// limitGrace is for a pod that has broken its own limit. The kubelet would give it next to none.
	limitGrace = 5 * time.Second
)

// DiskReport is what a node's agent sees on its disks now.
type DiskReport struct {
	Overruns []Overrun
	Threats  []*epitaphv1.Threat
}

// Overrun is a pod's use beyond a limit.
type Overrun struct {
	UID string
	*epitaphv1.StorageUse
}

func (t DiskReport) candidates(node string) (candidates []candidate) {
	for _, overrun := range t.Overruns {
		if c, ok := overLimit(overrun.StorageUse); ok {
			c.pod = kube.PodKey{Node: node, UID: overrun.UID}
			candidates = append(candidates, c)
		}
	}
	for _, threat := range t.Threats {
		if c, ok := culprit(threat); ok {
			c.pod = kube.PodKey{Node: node, UID: threat.GetPodUid()}
			candidates = append(candidates, c)
		}
	}
	return candidates
}

// overLimit passes over a volume in memory, which can only reach its limit.
func overLimit(use *epitaphv1.StorageUse) (candidate, bool) {
	return candidate{cause: causeLimit, why: cause.Remedy{Overrun: use}, grace: limitGrace}, wire.Held(use) > use.GetLimitBytes()
}

// culprit accuses a pod that made most of the filesystem's growth, and still does.
func culprit(t *epitaphv1.Threat) (candidate, bool) {
	h := t.GetPodHolding()
	own := t.GetPodGrowth()
	all := t.GetGrowth()
	left := t.GetTimeLeft().AsDuration()
	excess := h.GetHeld() - h.GetRequest()
	drives := t.GetRoom() <= 0 || own.GetPerSecond() > all.GetPerSecond()/2
	if left > actWithin || excess <= t.GetCapacity()/leastShare || min(own.GetAmount(), excess) <= all.GetAmount()/2 || !drives {
		return candidate{}, false
	}
	c := candidate{cause: causeCulprit, why: cause.Remedy{Threat: t}, grace: max(left/4, time.Second)}
	others := max(all.GetPerSecond()-own.GetPerSecond(), 0)
	if room := t.GetRoom() + h.GetHeld() - t.GetCapacity()/100; room/int64(avertFor.Seconds()) < others || room <= 0 {
		c.futile = "it would not avert the pressure"
	}
	return c, true
}
