package podcontroller

import (
	"fmt"
	"testing"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func newStore() *evidenceStore {
	return &evidenceStore{byPod: map[kube.PodKey]*podEvidence{}, counts: map[tenant]int{}}
}

func held(id string, sequence uint64, released *[]uint64) *heldExit {
	return &heldExit{
		exit: &epitaphv1.ContainerExit{ContainerId: id}, sequence: sequence,
		pendingAck: pendingAck{time.Now(), func() { *released = append(*released, sequence) }},
	}
}

func used(string) evidence.Need { return evidence.Used }

func TestOnlyJudgedEvidenceIsReleased(t *testing.T) {
	var released []uint64
	newStore().update(kube.PodKey{}, kube.PodClass{}, func(f *podEvidence) {
		f.addExit(held("a", 1, &released))
		f.addExit(held("a", 1, &released)) // a replay
		f.addExit(held("a", 2, &released)) // a straggler in the same container
		f.addOverrun(&epitaphv1.StorageUse{Volume: "v", UsedBytes: 9})
		f.addOverrun(&epitaphv1.StorageUse{Volume: "v", UsedBytes: 5})
		judged := f.copy()
		f.addExit(held("b", 3, &released))

		if holding := f.ackExits(judged, used); !holding || fmt.Sprint(released) != "[2 1]" || judged.Overruns[evidence.StorageLimit{Volume: "v"}].GetUsedBytes() != 9 {
			t.Errorf("released %v, judged %v", released, judged)
		}
		if holding := f.ackExits(f.copy(), used); holding || fmt.Sprint(released) != "[2 1 3]" || len(f.copy().Exits) != 2 {
			t.Errorf("released %v, and kept %v", released, f.copy())
		}
	})
}

func TestAnOverrunIsHeldUntilItsPodHasEndedOrOutlivedIt(t *testing.T) {
	var f podEvidence
	var released []uint64
	pass := func(volume string, sequence uint64, age time.Duration) {
		f.addOverrunEvent(&epitaphv1.StorageUse{Volume: volume, UsedBytes: 9},
			&overrunEvent{sequence, pendingAck{time.Now().Add(-age), func() { released = append(released, sequence) }}})
	}
	demand := func(judged evidence.Evidence, ended, holding bool, want string) {
		t.Helper()
		if got := f.ackOverruns(judged, ended); got != holding || fmt.Sprint(released) != want {
			t.Fatalf("holding is %v after releasing %v, want %v and %s", got, released, holding, want)
		}
	}
	pass("a", 2, 0)
	pass("a", 3, 0)
	pass("a", 3, 0) // a replay
	pass("a", 1, 0)
	pass("never evicted", 4, 2*evictedWithin)
	judged := f.copy()
	demand(judged, false, true, "[2 1 4]")
	pass("late", 5, 0)
	demand(judged, true, true, "[2 1 4 3]")
	demand(f.copy(), true, false, "[2 1 4 3 5]")

	f = podEvidence{}
	released = nil
	for i := range maxEntries + 1 {
		pass(fmt.Sprint(i), uint64(i), 0)
	}
	demand(f.copy(), false, true, fmt.Sprint([]int{maxEntries}))
}

func TestEvidenceIsBounded(t *testing.T) {
	f := newStore()
	add := func(node, namespace string, i int) bool {
		return f.update(kube.PodKey{Node: node, UID: fmt.Sprint(i)}, kube.PodClass{Namespace: namespace}, func(*podEvidence) {})
	}
	for i := range maxPods {
		add("noisy", "noisy", i)
	}
	if add("noisy", "noisy", maxPods) || !add("noisy", "neighbor", maxPods) || !add("quiet", "noisy", 0) {
		t.Errorf("the nodes hold %v", f.counts)
	}
	var released []uint64
	f.visit(kube.PodKey{Node: "quiet", UID: "0"}, func(one *podEvidence) bool {
		for i := range 2 * maxEntries {
			one.addExit(held(fmt.Sprint(i), uint64(i), &released))
			one.addOOM(&heldOOM{sequence: uint64(i)})
		}
		if len(one.exits) != maxEntries || len(one.ooms) != maxEntries || len(released) != maxEntries {
			t.Errorf("one pod has %d exits and %d kills", len(one.exits), len(one.ooms))
		}
		return false
	})
	if _, kept := f.counts[tenant{"quiet", "noisy"}]; kept {
		t.Error("dropped evidence is still counted")
	}
}
