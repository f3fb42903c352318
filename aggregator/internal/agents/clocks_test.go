package agents

import (
	"testing"
	"testing/synctest"
	"time"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestANodesClockIsReadFromItsQuickestRecentHeartbeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSessions()
		from := s.Open("pod", &epitaphv1.Hello{Node: "node"}, time.Now())
		for _, step := range []struct{ lag, want int }{{-50, -50}, {-40, -50}, {7, -50}, {9, -50}, {8, -40}, {30, 7}} {
			s.NoteClock(from, time.Now().Add(-time.Duration(step.lag)*time.Second))
			if got := s.ClockLag("node"); got != time.Duration(step.want)*time.Second {
				t.Errorf("after a lag of %d s: got %s", step.lag, got)
			}
		}
	})
}
