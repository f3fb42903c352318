//go:build lab && bench

package trials

import (
	"fmt"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
)

const idleFor = time.Minute

// The script prints the senders' CPU time in nanoseconds, the times that they were scheduled, and their memory in KiB. Then
// come the same two figures for the process that keeps them, and the eBPF programs' time, runs and memory. Last is the guest's time.
const usage = `senders=$(pgrep -f ^/epitaph-last-gasp); keeper=$(pgrep -x trial)
	for pid in $senders; do cat /proc/$pid/task/*/schedstat; done | awk '{ns += $1; runs += $3} END {printf "%.0f %d ", ns, runs}'
	for pid in $senders; do cat /proc/$pid/smaps_rollup; done | awk '$1 == "Pss:" {kib += $2} END {printf "%d ", kib}'
	cat /proc/$keeper/task/*/schedstat | awk '{ns += $1; runs += $3} END {printf "%.0f %d ", ns, runs}'
	cat /proc/$keeper/fdinfo/* | awk '$1 == "run_time_ns:" {ns += $2} $1 == "run_cnt:" {runs += $2} $1 == "memlock:" {b += $2} END {printf "%.0f %d %d", ns, runs, b / 1024}'
	awk '{print "", $1}' /proc/uptime`

type cost struct{ senderNanos, senderRuns, senderKiB, keeperNanos, keeperRuns, probeNanos, probeRuns, probeKiB, seconds float64 }

func (tr *trial) cost(t *testing.T) (c cost) {
	_, err := fmt.Sscan(lab.SSH(t, tr.guest, usage), &c.senderNanos, &c.senderRuns, &c.senderKiB, &c.keeperNanos,
		&c.keeperRuns, &c.probeNanos, &c.probeRuns, &c.probeKiB, &c.seconds)
	lab.Check(t, err)
	return c
}

// TestMeasureIdle counts each firing of a timer as a wake-up, though no process is woken.
func TestMeasureIdle(t *testing.T) {
	tr := newTrial(t, listen(t), "node1")
	tr.arm(t, "sysctl -qw kernel.bpf_stats_enabled=1")
	time.Sleep(10 * time.Second)
	before := tr.cost(t)
	time.Sleep(idleFor)
	after := tr.cost(t)
	seconds := after.seconds - before.seconds
	t.Logf("before %+v, after %+v", before, after)
	nanos := after.senderNanos + after.keeperNanos + after.probeNanos - before.senderNanos - before.keeperNanos - before.probeNanos
	runs := after.senderRuns + after.keeperRuns + after.probeRuns - before.senderRuns - before.keeperRuns - before.probeRuns
	lab.Figure(t, "last_gasp_idle_millicores", nanos/1e6/seconds)
	lab.Figure(t, "last_gasp_wakeups_per_s", runs/seconds)
	lab.Figure(t, "last_gasp_mib", (after.senderKiB+after.probeKiB)/1024)
}
