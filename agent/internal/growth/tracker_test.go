package growth

import (
	"testing"
	"time"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestAShortage(t *testing.T) {
	var tracker Tracker
	now := time.Unix(0, 0)
	add := func(short bool, pods map[string]Use) *epitaphv1.Pressure {
		s := Sample{Used: 100, Short: short, Pods: pods}
		for _, use := range pods {
			s.Used += use.Held
		}
		now = now.Add(20 * time.Second)
		tracker.Add(now, s)
		return tracker.Pressure()
	}
	old := Use{Held: 300}
	if p := add(false, map[string]Use{"old": old}); p != nil {
		t.Errorf("got %v before the shortage", p)
	}
	young := Use{Held: 500, Started: now.Add(time.Second), Describe: func(h *epitaphv1.Holding) { h.File = "f" }}
	add(true, map[string]Use{"old": old, "young": young})
	for _, short := range []bool{true, false, false} { // the young pod is evicted, and then the shortage ends
		p := add(short, map[string]Use{"old": old})
		if h := p.GetPods()["young"]; p.GetUsed() != 900 || p.GetGrew() != 500 || h.GetGrew() != 500 || h.GetFile() != "f" || p.GetPods()["old"].GetGrew() != 0 {
			t.Errorf("got %v", p)
		}
	}
	if p := add(true, map[string]Use{"old": {Held: 800}}); len(p.GetPods()) != 1 || p.GetPods()["old"].GetGrew() != 500 {
		t.Errorf("got %v in the next shortage", p)
	}
	add(false, nil)
	add(false, nil)
	if p := add(false, nil); p != nil {
		t.Errorf("got %v a minute after it", p)
	}
}

func TestCountingIsNoGrowth(t *testing.T) {
	var tracker Tracker
	for i, use := range []Use{{Held: 0, Counting: true}, {Held: 400, Counting: true}, {Held: 900}} {
		tracker.Add(time.Unix(int64(i), 0), Sample{Used: 1000, Short: true, Pods: map[string]Use{"a": use}})
	}
	if h := tracker.Pressure().GetPods()["a"]; h.GetHeld() != 900 || h.GetGrew() != 0 {
		t.Errorf("got %v", h)
	}
}
