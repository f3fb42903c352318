package podcontroller

import (
	"maps"
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxLogTails bounds those of one pod, at 2 KiB each.
const maxLogTails = 8

type heldLogTail struct {
	tail *epitaphv1.LogTail
	pendingAck
}

func (e *podEvidence) addLogTail(id string, held *heldLogTail) {
	put(&e.logTails, id, held) // one that is there already is the same, from an earlier stream
	if len(e.logTails) <= maxLogTails {
		return
	}
	byArrival := func(a, b string) int { return e.logTails[a].arrived.Compare(e.logTails[b].arrived) }
	oldest := slices.MinFunc(slices.Collect(maps.Keys(e.logTails)), byArrival)
	e.logTails[oldest].ack()
	delete(e.logTails, oldest)
}

// ackLogTails is ackExits for the ends of logs.
func (e *podEvidence) ackLogTails(judged verdict.Evidence, need func(id string) verdict.Need) (pending bool) {
	for id, held := range e.logTails {
		n := need(id)
		unneeded := n == verdict.Used || n == verdict.Unlisted && time.Since(held.arrived) > keepFor
		if unneeded && judged.LogTails[id] != nil {
			held.ack()
		}
		pending = pending || held.send != nil
	}
	return pending
}
