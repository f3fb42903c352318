package podcontroller

import (
	"maps"
	"slices"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxLogTails, and two more for each container, bound those of one pod, at 2 KiB each.
const maxLogTails = 8

type heldLogTail struct {
	tail *epitaphv1.LogTail
	pendingAck
}

func (e *podEvidence) addLogTail(id string, held *heldLogTail) {
	put(&e.logTails, id, held) // one that is there already is the same, from an earlier stream
	if len(e.logTails) <= maxLogTails+2*e.containers {
		return
	}
	dropOrder := func(a, b string) int { return e.logTails[a].dropOrder(&e.logTails[b].pendingAck) }
	oldest := slices.MinFunc(slices.Collect(maps.Keys(e.logTails)), dropOrder)
	e.logTails[oldest].ack()
	delete(e.logTails, oldest)
}

// ackLogTails is ackExits for the ends of logs.
func (e *podEvidence) ackLogTails(judged evidence.Evidence, need func(id string) evidence.Need) (pending bool) {
	for id, held := range e.logTails {
		if held.send != nil && held.spare(need(id)) && judged.LogTails[id] != nil {
			held.ack()
		}
		pending = pending || held.send != nil
	}
	return pending
}
