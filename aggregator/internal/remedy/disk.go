package remedy

import (
	"fmt"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/text"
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
	held := wire.Held(use)
	subject, limit := verdict.LimitOf(use).Names()
	because := fmt.Sprintf("%s grew to %s, past its %s of %s.", subject, text.Bytes(held), limit, text.Bytes(use.GetLimitBytes()))
	if use.GetLargestFile() != "" {
		because += fmt.Sprintf(` The file "%s" took %s.`, use.GetLargestFile(), text.Bytes(use.GetLargestFileBytes()))
	}
	if use.GetDeletedOpenBytes() > 0 {
		because += " " + verdict.DeletedOpen(text.Bytes(use.GetDeletedOpenBytes()), nil)
	}
	return candidate{cause: causeLimit, because: because, grace: limitGrace}, held > use.GetLimitBytes()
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
	amount := func(n int64) string { return verdict.Amount(t.GetResource(), n) }
	what := "it"
	when := "had reached the kubelet's eviction threshold"
	if h.GetPlace() != nil {
		what = verdict.Place(h.GetPlace())
	}
	if t.GetRoom() > 0 {
		when = "would have reached the kubelet's eviction threshold in " + text.Span(left)
	}
	c := candidate{cause: causeCulprit, grace: max(left/4, time.Second), because: fmt.Sprintf(
		"%s grew by %s in 5 min or less, against a request of %s, and the node's %s %s.", what, amount(own.GetAmount()), amount(h.GetRequest()), t.GetFilesystem(), when)}
	if h.GetFile() != "" {
		c.because += fmt.Sprintf(` Most of it was in the file "%s".`, h.GetFile())
	}
	if h.GetDeletedOpen() > h.GetHeld()/10 {
		c.because += " " + verdict.DeletedOpen(amount(h.GetDeletedOpen()), h.GetHolder())
	}
	others := max(all.GetPerSecond()-own.GetPerSecond(), 0)
	if room := t.GetRoom() + h.GetHeld() - t.GetCapacity()/100; room/int64(avertFor.Seconds()) < others || room <= 0 {
		c.futile = "it would not avert the pressure"
	}
	return c, true
}
