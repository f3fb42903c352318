package diskmonitor

import (
	"testing"

	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/wire"
)

func TestAThreatNamesWhoGrewMostBeyondItsRequest(t *testing.T) {
	fs := &filesystem{Space: Space{Device: nodeDevice}}
	g := &gauge{Tracker: growth.Tracker{Resource: wire.Disk}}
	for n := range int64(101) {
		g.Add(second(int(n)), growth.Sample{
			Used: 9000 + 50*n, Pods: map[string]growth.Use{"old": {Held: 9000}, "entitled": {Held: 30 * n}, "greedy": {Held: 20 * n}},
		})
	}
	g.SecondsLeft = new(int64(30))
	pods := []pod{
		podWith(kube.Pod{Name: "old"}, folder(wire.EmptyDir, "work", 9000)),
		podWith(kube.Pod{Name: "entitled", DiskRequest: 2500}, folder(wire.EmptyDir, "work", 3000)),
		podWith(kube.Pod{Name: "greedy"}, folder(wire.EmptyDir, "work", 2000)),
	}
	if got := g.threat(fs, pods, second(100)); got.GetPodUid() != "greedy" || got.GetPodGrowth().GetPerSecond() != 20 || got.GetGrowth().GetAmount() != 5000 {
		t.Errorf("got %v", got)
	}
}

func TestPeaksOutlastTheFilesAndEndWithThePod(t *testing.T) {
	all := peaks{}
	for _, bytes := range []int64{5, 90, 20} {
		all.update([]pod{podWith(kube.Pod{Name: "p"}, folder(wire.EmptyDir, "work", bytes),
			folder(wire.Logs, "main", 1), folder(wire.MemoryEmptyDir, "shm", 500))})
	}
	if all[place{"p", wire.EmptyDir, "work"}] != 90 || all[place{pod: "p"}] != 91 {
		t.Errorf("got %v", all)
	}
	all.dropGone(nil)
	if len(all) > 0 {
		t.Errorf("got %v", all)
	}
}
