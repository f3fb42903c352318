package podcontroller

import (
	"maps"
	"slices"
	"sync"
	"time"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxFilesPerNode allows a node 30 deaths a second.
	maxFilesPerNode = 4096
	// maxEntries bounds each kind of evidence in one file.
	maxEntries = 64
	// openFor is how long a file outlasts its last news, for evidence that comes late.
	openFor = 2 * time.Minute
	// evictedWithin is how long an overrun waits for the eviction. The kubelet's figure for a volume can be 2 minutes old.
	evictedWithin = 5 * time.Minute
)

// files holds what is known of each pod that something has lately happened to. The agent keeps exits and overruns until
// their verdict is stored, and repeats what still holds on each new stream, so a restart loses none of those.
type files struct {
	mu      sync.Mutex
	byPod   map[kube.PodKey]*file
	perNode map[string]int
}

type file struct {
	touched time.Time

	exits    map[string]*heldExit // by container ID
	overruns map[verdict.OverrunKey]*epitaphv1.StorageUse
	passings map[verdict.OverrunKey]*passing
	ooms     []verdict.OOM
	shares   map[string]verdict.Share
	history  verdict.History
	// lastSeen is the pod once it is gone.
	lastSeen podstate.Packed
	recalled recollection

	progress
}

// progress is what has been done about a pod.
type progress struct {
	// stored are the annotations of the last verdict. The cache may be behind, or the pod gone.
	stored    map[string]string
	announced announcement
	recorded  time.Time
	// waitingSince is when a tentative verdict first came up.
	waitingSince time.Time
}

type announcement struct {
	stage   verdict.Stage
	run     string
	code    api.ReasonCode
	routine bool
}

type heldExit struct {
	exit     *epitaphv1.ContainerExit
	sequence uint64
	receipt
}

// passing is the latest event that told of a limit's overrun.
type passing struct {
	sequence uint64
	receipt
}

// recollection is a pod's last version as its node saw it, for a pod whose end this process did not see.
type recollection struct {
	pod     podstate.Packed
	history verdict.History
	receipt
}

// receipt is an acknowledgement that is owed to an agent.
type receipt struct {
	arrived time.Time
	release func() // nil once it has been called
}

func (h *receipt) letGo() {
	if h.release != nil {
		h.release()
		h.release = nil
	}
}

// change opens a pod's file, and returns false where its node has too many.
func (f *files) change(key kube.PodKey, apply func(*file)) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byPod[key] == nil {
		if f.perNode[key.Node] >= maxFilesPerNode {
			return false
		}
		f.perNode[key.Node]++
		f.byPod[key] = &file{}
	}
	f.byPod[key].touched = time.Now()
	apply(f.byPod[key])
	return true
}

// look uses a pod's file if it has one. It returns false after closing a file for which use returns false.
func (f *files) look(key kube.PodKey, use func(*file) (keep bool)) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	file := f.byPod[key]
	if file == nil {
		return false
	}
	if use(file) {
		return true
	}
	delete(f.byPod, key)
	f.perNode[key.Node]--
	if f.perNode[key.Node] == 0 {
		delete(f.perNode, key.Node)
	}
	return false
}

// put makes a map only when it is needed.
func put[K comparable, V any](to *map[K]V, key K, value V) {
	if *to == nil {
		*to = map[K]V{}
	}
	(*to)[key] = value
}

// addExit returns false where an exit had to go unjudged.
func (f *file) addExit(held *heldExit) (whole bool) {
	id := held.exit.GetContainerId()
	first := f.exits[id]
	switch {
	case first != nil && first.sequence < held.sequence:
		// In a shared PID namespace, what outlives the main process can pass for it in turn.
		held.letGo()
		return true
	case first != nil && first.sequence > held.sequence:
		first.letGo()
	}
	put(&f.exits, id, held)
	if len(f.exits) <= maxEntries {
		return true
	}
	oldest := slices.MinFunc(slices.Collect(maps.Values(f.exits)), func(a, b *heldExit) int { return a.arrived.Compare(b.arrived) })
	whole = oldest.release == nil
	oldest.letGo()
	delete(f.exits, oldest.exit.GetContainerId())
	return whole
}

// addOverrun keeps the highest figure, since a volume shrinks again while the kubelet removes it.
func (f *file) addOverrun(overrun *epitaphv1.StorageUse) {
	key := verdict.LimitOf(overrun)
	known := f.overruns[key]
	if overrun.GetUsedBytes() >= known.GetUsedBytes() && (known != nil || len(f.overruns) < maxEntries) {
		put(&f.overruns, key, overrun)
	}
}

// addPassing is addOverrun for an event, which the agent must keep: it stops repeating an overrun when the pod ends.
func (f *file) addPassing(overrun *epitaphv1.StorageUse, held *passing) {
	f.addOverrun(overrun)
	key := verdict.LimitOf(overrun)
	known := f.passings[key]
	switch {
	case f.overruns[key] == nil, known != nil && known.sequence > held.sequence:
		held.letGo()
		return
	case known != nil && known.sequence < held.sequence:
		known.letGo()
	}
	put(&f.passings, key, held)
}

func (f *file) addOOM(oom verdict.OOM) {
	f.ooms = append(f.ooms[max(len(f.ooms)+1-maxEntries, 0):], oom)
}

func (f *file) evidence() verdict.Evidence {
	e := verdict.Evidence{
		Exits:    map[string]*epitaphv1.ContainerExit{},
		Overruns: maps.Clone(f.overruns), OOMs: slices.Clone(f.ooms), Shares: maps.Clone(f.shares), History: f.history,
	}
	for id, held := range f.exits {
		e.Exits[id] = held.exit
	}
	return e
}

// settle releases the judged exits that no verdict needs any more, and returns whether it still holds any. What
// arrived after the judging stays.
func (f *file) settle(judged verdict.Evidence, need func(id string) verdict.Need) (holding bool) {
	for id, held := range f.exits {
		if held.release == nil {
			continue
		}
		if n := need(id); judged.Exits[id] == held.exit && (n == verdict.Used || n == verdict.Unlisted && time.Since(held.arrived) > openFor) {
			held.letGo()
		} else {
			holding = true
		}
	}
	if judged.Gone || time.Since(f.recalled.arrived) > openFor {
		f.recalled.letGo()
	}
	return holding || f.recalled.release != nil
}

// settlePassings is settle for overruns. ended says that the pod had ended when it was judged.
func (f *file) settlePassings(judged verdict.Evidence, ended bool) (holding bool) {
	for key, held := range f.passings {
		if ended && judged.Overruns[key] == f.overruns[key] || time.Since(held.arrived) > evictedWithin {
			held.letGo()
			delete(f.passings, key)
		}
	}
	return len(f.passings) > 0
}
