//go:build lab && bench

package cluster

import (
	"fmt"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/wire"
)

// The agent samples a container more often in its first two minutes, its own too.
const settleFor, idleFor = 2 * time.Minute, 2 * time.Minute

// The script prints the CPU time in nanoseconds of all threads in the agent's pod, the times that they were scheduled, and
// the guest's time.
const usage = `pod=/sys/fs/cgroup$(dirname "$(cut -d: -f3 /proc/$(pidof epitaph-agent)/cgroup)")
	for thread in $(cat "$pod"/*/cgroup.threads); do cat /proc/$thread/schedstat; done | awk '{ns += $1; runs += $3} END {printf "%.0f %d ", ns, runs}'
	cut -d' ' -f1 /proc/uptime`

type cost struct{ nanos, runs, seconds float64 }

func costOn(t *testing.T, node string) (c cost) {
	_, err := fmt.Sscan(lab.SSH(t, node, usage), &c.nanos, &c.runs, &c.seconds)
	lab.Check(t, err)
	return c
}

// TestMeasureIdleNode gives the worse guest's figure.
func TestMeasureIdleNode(t *testing.T) {
	guests := lab.Guests(t)
	for _, node := range guests {
		lab.Eventually(t, func() error {
			coverage, err := lab.Debug[struct{ State string }](node, "coverage")
			return lab.Unless(coverage.State == wire.Proven, "the last gasp is %q: %v", coverage.State, err)
		})
	}
	time.Sleep(settleFor)
	before := map[string]cost{}
	for _, node := range guests {
		before[node] = costOn(t, node)
	}
	time.Sleep(idleFor)
	var most float64
	for _, node := range guests {
		after := costOn(t, node)
		seconds := after.seconds - before[node].seconds
		wakeUps := (after.runs - before[node].runs) / seconds
		if wakeUps <= 0 {
			t.Fatalf("the agent on %s has restarted", node)
		}
		lab.Figure(t, "agent_idle_wakeups_per_s_on_"+node, wakeUps)
		lab.Figure(t, "agent_emulated_millicores_on_"+node, (after.nanos-before[node].nanos)/1e6/seconds)
		most = max(most, wakeUps)
	}
	lab.Figure(t, "agent_idle_wakeups_per_s", most)
}
