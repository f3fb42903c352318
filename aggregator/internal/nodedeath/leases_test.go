package nodedeath

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/agents"
)

func TestANewLeadersFirstLookIsNoRenewal(t *testing.T) {
	died := time.Now()
	n := &nodeState{Node: &corev1.Node{}}
	m := &Monitor{MonitorConfig: MonitorConfig{Agents: agents.NewSessions()}}
	for i, want := range []bool{false, false, true} {
		at := died.Add(time.Duration(i+1) * time.Second)
		n.noteRenewal(at, at)
		if got := m.aliveIn(n, "", died); got != want {
			t.Errorf("after %d looks: got %v", i+1, got)
		}
	}
}
