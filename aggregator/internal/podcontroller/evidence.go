package podcontroller

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxPods bounds the pods that have evidence, for each namespace on each node. It allows them 30 deaths a second.
	maxPods = 4096
	// maxEntries bounds each kind of evidence about one pod. Exits get two more for each container.
	maxEntries = 64
	// keepFor is how long a pod's evidence is kept after its last update, for more that comes late.
	keepFor = 2 * time.Minute
	// evictedWithin is how long an overrun waits for the eviction. The kubelet's figure for a volume can be 2 minutes old.
	evictedWithin = 5 * time.Minute
)

// evidenceStore holds what is known of each pod that something has lately happened to. The agent keeps exits and
// overruns until their verdict is stored, and repeats what still holds on each new stream, so a restart loses none of those.
type evidenceStore struct {
	mu     sync.Mutex
	byPod  map[kube.PodKey]*podEvidence
	counts map[tenant]int
}

// tenant is a namespace on a node. The namespace is empty for the pods that the API server has yet to show.
type tenant struct{ node, namespace string }

type podEvidence struct {
	tenant         tenant
	containers     int
	began, updated time.Time

	exits         map[string]*heldExit    // by container ID
	logTails      map[string]*heldLogTail // by container ID
	overruns      map[evidence.StorageLimit]*epitaphv1.StorageUse
	overrunEvents map[evidence.StorageLimit]*overrunEvent
	ooms          []*heldOOM
	shares        map[string]evidence.Share
	history       podstate.History
	endSeen       time.Time
	// caller has deleted the pod, and node is its Node's last version that explains that.
	caller string
	node   *corev1.Node
	// callerSought is set at the first sight of the deletion. A request that came later did not cause it.
	callerSought bool
	// lastSeen is the pod once it is gone.
	lastSeen  podstate.Packed
	tombstone tombstone

	progress
}

// progress is what has been done about a pod.
type progress struct {
	// stored is the last verdict. The cache may be behind, or the pod gone.
	stored    podstate.StoredVerdict
	announced announcement
	recorded  time.Time
	// waitingSince is when a tentative verdict first came up.
	waitingSince time.Time
	// failingSince is when one container's failure was first seen, and failureTold whether it has had its Event.
	failingSince time.Time
	failureTold  bool
}

type announcement struct {
	stage   podstate.Stage
	run     string
	code    api.ReasonCode
	routine bool
}

type heldExit struct {
	exit     *epitaphv1.ContainerExit
	at       time.Time
	sequence uint64
	pendingAck
}

type heldOOM struct {
	evidence.OOM
	sequence uint64
	pendingAck
}

// overrunEvent is the latest event that told of a limit's overrun.
type overrunEvent struct {
	sequence uint64
	pendingAck
}

// tombstone is a pod's last version as its node saw it, for a pod whose end this process did not see.
type tombstone struct {
	pod     podstate.Packed
	history podstate.History
	pendingAck
}

// pendingAck is an acknowledgement that is owed to an agent.
type pendingAck struct {
	arrived time.Time
	send    func() // nil once it has been called
}

// dropOrder puts evidence that has been used before that which has not, and then the oldest first. So a container that
// keeps restarting does not push out the exit of one that has failed for good.
func (p *pendingAck) dropOrder(other *pendingAck) int {
	switch {
	case p.send == nil && other.send != nil:
		return -1
	case p.send != nil && other.send == nil:
		return 1
	}
	return p.arrived.Compare(other.arrived)
}

func (p *pendingAck) ack() {
	if p.send != nil {
		p.send()
		p.send = nil
	}
}

// update changes a pod's evidence. It returns false where the pod has none yet, and there is no room for more.
func (s *evidenceStore) update(key kube.PodKey, class kube.PodClass, apply func(*podEvidence)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPod[key] == nil {
		owner := tenant{key.Node, class.Namespace}
		if s.counts[owner] >= maxPods {
			return false
		}
		s.counts[owner]++
		s.byPod[key] = &podEvidence{tenant: owner, began: time.Now()}
	}
	s.byPod[key].containers = max(s.byPod[key].containers, class.Containers)
	s.byPod[key].updated = time.Now()
	apply(s.byPod[key])
	return true
}

// visit calls use if the pod has evidence, and drops that unless use keeps it.
func (s *evidenceStore) visit(key kube.PodKey, use func(*podEvidence) (keep bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.byPod[key]
	if e == nil || use(e) {
		return
	}
	delete(s.byPod, key)
	s.counts[e.tenant]--
	if s.counts[e.tenant] == 0 {
		delete(s.counts, e.tenant)
	}
}

// put makes a map only when it is needed.
func put[K comparable, V any](to *map[K]V, key K, value V) {
	if *to == nil {
		*to = map[K]V{}
	}
	(*to)[key] = value
}

// addExit returns false where an exit had to be dropped before it was judged.
func (e *podEvidence) addExit(held *heldExit) (nothingLost bool) {
	id := held.exit.GetContainerId()
	first := e.exits[id]
	switch {
	case first != nil && first.sequence < held.sequence:
		// In a shared PID namespace, what outlives the main process can pass for it in turn.
		held.ack()
		return true
	case first != nil && first.sequence > held.sequence:
		first.ack()
	}
	put(&e.exits, id, held)
	if len(e.exits) <= maxEntries+2*e.containers {
		return true
	}
	oldest := slices.MinFunc(slices.Collect(maps.Values(e.exits)), func(a, b *heldExit) int { return a.dropOrder(&b.pendingAck) })
	nothingLost = oldest.send == nil
	oldest.ack()
	delete(e.exits, oldest.exit.GetContainerId())
	return nothingLost
}

// addOverrun keeps the highest figure, since a volume shrinks again while the kubelet removes it.
func (e *podEvidence) addOverrun(overrun *epitaphv1.StorageUse) {
	key := evidence.LimitOf(overrun)
	known := e.overruns[key]
	if overrun.GetUsedBytes() >= known.GetUsedBytes() && (known != nil || len(e.overruns) < maxEntries) {
		put(&e.overruns, key, overrun)
	}
}

// addOverrunEvent is addOverrun for an event, which the agent must keep: it stops repeating an overrun when the pod ends.
func (e *podEvidence) addOverrunEvent(overrun *epitaphv1.StorageUse, held *overrunEvent) {
	e.addOverrun(overrun)
	key := evidence.LimitOf(overrun)
	known := e.overrunEvents[key]
	switch {
	case e.overruns[key] == nil, known != nil && known.sequence > held.sequence:
		held.ack()
		return
	case known != nil && known.sequence < held.sequence:
		known.ack()
	}
	put(&e.overrunEvents, key, held)
}

func (e *podEvidence) addOOM(held *heldOOM) {
	// One that is there already is the same, from an earlier stream.
	e.ooms = slices.DeleteFunc(e.ooms, func(known *heldOOM) bool { return known.sequence == held.sequence && known.Time.Equal(held.Time) })
	e.ooms = append(e.ooms, held)
	if len(e.ooms) > maxEntries+e.containers {
		oldest := slices.MinFunc(e.ooms, func(a, b *heldOOM) int { return a.dropOrder(&b.pendingAck) })
		oldest.ack()
		e.ooms = slices.DeleteFunc(e.ooms, func(known *heldOOM) bool { return known == oldest })
	}
}

// addChange notes a new version of the pod. before may be nil.
func (e *podEvidence) addChange(before, now *corev1.Pod, gone bool) {
	if e.lastSeen != nil && !gone { // a static pod has a new mirror
		e.history = podstate.History{}
		e.lastSeen = nil
		e.endSeen = time.Time{}
		e.caller = ""
		e.callerSought = false
		e.node = nil
		e.progress = progress{}
	}
	if gone {
		e.lastSeen = podstate.Pack(now)
	}
	justEnded := wire.Finished(now) && before != nil && !wire.Finished(before) || gone && !wire.Finished(now)
	if justEnded && e.endSeen.IsZero() {
		e.endSeen = time.Now()
	}
	e.history = e.history.After(before, now)
	e.history.Gone = gone
}

func (e *podEvidence) copy() evidence.Evidence {
	exits := map[string]*epitaphv1.ContainerExit{}
	times := map[string]time.Time{}
	for id, held := range e.exits {
		exits[id] = held.exit
		times[id] = held.at
	}
	tails := map[string]*epitaphv1.LogTail{}
	for id, held := range e.logTails {
		tails[id] = held.tail
	}
	var ooms []evidence.OOM
	for _, held := range e.ooms {
		ooms = append(ooms, held.OOM)
	}
	return evidence.Evidence{
		LogTails: tails,
		Exits:    exits, ExitTimes: times, Overruns: maps.Clone(e.overruns), OOMs: ooms, Shares: maps.Clone(e.shares),
		History: e.history, EndSeen: e.endSeen, Caller: e.caller, Node: e.node,
	}
}

// ackExits acknowledges the judged exits that no verdict needs any more, and the tombstone. It reports whether any
// acknowledgement is still owed. An exit that arrived after the judging stays.
func (e *podEvidence) ackExits(judged evidence.Evidence, need func(id string) evidence.Need) (pending bool) {
	for id, held := range e.exits {
		if held.send == nil {
			continue
		}
		if held.spare(need(id)) && judged.Exits[id] == held.exit {
			held.ack()
		} else {
			pending = true
		}
	}
	if judged.Gone || time.Since(e.tombstone.arrived) > keepFor {
		e.tombstone.ack()
	}
	return pending || e.tombstone.send != nil
}

// ackOOMs is ackExits for OOM kills.
func (e *podEvidence) ackOOMs(judged evidence.Evidence, need func(evidence.OOM) evidence.Need) (pending bool) {
	for _, held := range e.ooms {
		if held.send != nil && slices.Contains(judged.OOMs, held.OOM) && held.spare(need(held.OOM)) {
			held.ack()
		}
		pending = pending || held.send != nil
	}
	return pending
}

// spare reports whether no verdict can need the evidence any more.
func (p *pendingAck) spare(need evidence.Need) bool {
	return need == evidence.Used || need == evidence.Unlisted && time.Since(p.arrived) > keepFor
}

// ackOverruns is ackExits for overruns. ended says that the pod had ended when it was judged.
func (e *podEvidence) ackOverruns(judged evidence.Evidence, ended bool) (pending bool) {
	for key, held := range e.overrunEvents {
		if ended && judged.Overruns[key] == e.overruns[key] || time.Since(held.arrived) > evictedWithin {
			held.ack()
			delete(e.overrunEvents, key)
		}
	}
	return len(e.overrunEvents) > 0
}
