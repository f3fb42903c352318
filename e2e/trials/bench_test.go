//go:build lab && bench

package trials

import (
	"fmt"
	"slices"
	"strings"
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

// fixedLoop returns the guest's time for a fixed number of instructions. Its clock also counts those of every interrupt,
// on either CPU. The least of the rounds leaves out other work, but not a timer that fires many times in each.
func (tr *trial) fixedLoop(t *testing.T) (nanos float64) {
	rounds := lab.SSH(t, tr.guest, "sleep 2; GODEBUG=asyncpreemptoff=1 taskset -c 0 /loop | sort -n")
	t.Log("the loop took these nanoseconds:", strings.Fields(rounds))
	_, err := fmt.Sscan(rounds, &nanos)
	lab.Check(t, err)
	return nanos
}

func TestMeasureIdle(t *testing.T) {
	tr := newTrial(t, listen(t), "node1")
	tr.install(t, "/loop", "/agent/trial/loop")
	bare := tr.fixedLoop(t)
	tr.arm(t, death{})
	time.Sleep(10 * time.Second)
	armed := tr.fixedLoop(t)
	lab.Figure(t, "last_gasp_timer_millicores", 1000*(armed-bare)/armed)

	lab.SSH(t, tr.guest, "sysctl -qw kernel.bpf_stats_enabled=1")
	before := tr.cost(t)
	time.Sleep(idleFor)
	after := tr.cost(t)
	seconds := after.seconds - before.seconds
	t.Logf("before %+v, after %+v", before, after)
	nanos := after.senderNanos + after.keeperNanos + after.probeNanos - before.senderNanos - before.keeperNanos - before.probeNanos
	runs := after.senderRuns + after.keeperRuns - before.senderRuns - before.keeperRuns
	lab.Figure(t, "last_gasp_idle_millicores", nanos/1e6/seconds)
	lab.Figure(t, "last_gasp_wakeups_per_s", runs/seconds)
	lab.Figure(t, "last_gasp_timer_interrupts_per_s", (after.probeRuns-before.probeRuns)/seconds)
	lab.Figure(t, "last_gasp_mib", (after.senderKiB+after.probeKiB)/1024)
}

// TestMeasureHold goes by the times in the kernel's own log, so the figure includes the panic's own work.
//
// A panic's first lines can wake the senders early, unless they have read the log in the last second. So each panic
// follows another line, and only the timers can wake them. The pause differs, to meet the timers at different moments.
func TestMeasureHold(t *testing.T) {
	const panics = 8
	tr := newTrial(t, listen(t), "node1")
	var holds []float64
	for i := range panics {
		d := []death{bySysrq, byOops}[i/2%2]
		d.trigger = fmt.Sprintf("echo busy > /dev/kmsg; sleep 0.%d; %s", 200+67*i, d.trigger)
		tr.arm(t, d)
		if heard, whole := tr.die(t, d, i%2); !heard || !whole {
			t.Fatalf("%s on CPU %d: heard is %v, and with the whole log %v", d.name, i%2, heard, whole)
		}
		hold, found := tr.lastHold()
		if !found {
			t.Fatalf("the saved log lacks the panic's start or end: %s", tr.saved)
		}
		holds = append(holds, hold.Seconds()*1000)
	}
	slices.Sort(holds)
	lab.Figure(t, "last_gasp_hold_ms", (holds[panics/2-1]+holds[panics/2])/2)
	lab.Figure(t, "last_gasp_longest_hold_ms", holds[panics-1])
}
