package simulation

import (
	"flag"
	"fmt"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/fencing"
)

var (
	schedules = flag.Int("schedules", 1000, "how many schedules to run")
	keepGoing = flag.Bool("keep-going", false, "run the other schedules after one has failed")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first")
)

// faultsBeginWithin is when the deaths and faults are drawn.
const faultsBeginWithin = 12 * time.Second

// playSchedule draws a cluster, and what befalls it.
func playSchedule(w *world) {
	w.api.StreamsLists = !w.oneIn(4)
	w.options.Budget.Max = pick(w, 1, 2, 20)
	if w.oneIn(8) {
		w.options.Policy.Mode = fencing.ModeTaint
	}
	w.start(3, pick(w, 1, 2, 2))

	w.do(func() {
		draw := func(count int, what func()) {
			for range count {
				w.after(w.between(0, faultsBeginWithin), what)
			}
		}
		draw(pick(w, 0, 1, 1, 2, 3), w.drawDeath)
		draw(pick(w, 0, 1, 2), w.drawMachineFault)
		draw(pick(w, 0, 1, 2), w.drawPodDeath)
		draw(pick(w, 0, 0, 1, 2), w.drawAggregatorFault)
		draw(pick(w, 0, 0, 0, 0, 1), w.drawLie)
		draw(pick(w, 0, 0, 0, 0, 0, 1), w.drawPause)
		for range pick(w, 0, 1, 2, 3) {
			w.drawTrap()
		}
		if w.oneIn(2) {
			w.drawHostileTenant()
		}
	})
	time.Sleep(faultsBeginWithin + longestFault)
	w.await(w.settled)
}

// TestSchedules stops at the first failure. A seed fixes the schedule, but not the order of goroutines that are due at the
// same instant, so a failure may need a few runs to show again.
func TestSchedules(t *testing.T) {
	var next atomic.Uint64
	var outcomes sync.Map
	var workers sync.WaitGroup
	for range goruntime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := next.Add(1); n <= uint64(*schedules) && (*keepGoing || !t.Failed()); n = next.Add(1) {
				seed := *firstSeed + n - 1
				passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					simulate(t, seed, func(w *world) {
						playSchedule(w)
						w.do(func() { w.countOutcomes(&outcomes) })
					})
				})
				if !passed {
					t.Errorf("to run it again: go test ./aggregator/internal/simulation -run TestSchedules -seed %d -schedules 1 -count 20", seed)
				}
			}
		})
	}
	workers.Wait()

	// Invariants hold in a world where nothing happens, so the schedules must also have got somewhere. A few need not.
	const enough = 100
	for _, outcome := range []string{
		"NodeKernelPanic Deleted", "NodeKernelPanic Tainted", "NodeKernelPanic Annotated", "NodeKernelPanic Cancelled",
		"NodeRebooted Annotated", "Unknown Cancelled", "Unknown Annotated",
	} {
		count := counterOf(&outcomes, outcome).Load()
		t.Logf("%7d records of %s", count, outcome)
		if *schedules >= enough && count < max(int64(*schedules/200), 1) && !t.Failed() {
			t.Errorf("too few records are %s", outcome)
		}
	}
}

func counterOf(counters *sync.Map, name string) *atomic.Int64 {
	counter, _ := counters.LoadOrStore(name, &atomic.Int64{})
	return counter.(*atomic.Int64)
}

func (w *world) countOutcomes(counters *sync.Map) {
	for _, e := range w.nodeRecords() {
		counterOf(counters, fmt.Sprint(e.Record.ReasonCode, " ", e.Record.Outcome)).Add(1)
	}
}
