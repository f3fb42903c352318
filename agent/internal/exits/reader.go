package exits

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// refreshInterval is how often the kubepods cgroup is looked up again, and lost exits are counted.
const refreshInterval = 10 * time.Second

// programs is a *bpf.Exits, or a test's fake.
type programs interface {
	TraceOOMScope() error
	SetPodParents(ids [3]uint64) error
	Next(deadline time.Time) (bpf.Exit, bool, error)
	Wake()
	Lost() (uint64, error)
	Close() error
}

// reader reads one load of the programs. Each load gets a new one, since the kernel's count of losses restarts at zero.
type reader struct {
	*Watcher
	programs programs

	lost uint64 // the losses that have been reported

	// The kprobes that tell an OOM kill's scope are optional, and are retried on their own.
	oomScopeAttached bool
	oomScopeErr      error
	oomScopeRetry    bpf.Retry

	// recent is a ring of the last exits, since threads that end together each report their process.
	recent [32]processID
	next   int
}

// processID has the start time because PIDs are reused.
type processID struct {
	pid   uint32
	start time.Duration
}

// run returns nil when the context ends, or else the error of a read.
func (r *reader) run(ctx context.Context) error {
	defer context.AfterFunc(ctx, r.programs.Wake)()
	var nextRefresh time.Time
	for ctx.Err() == nil {
		if !time.Now().Before(nextRefresh) {
			nextRefresh = timers.Next(refreshInterval)
			r.refresh(ctx)
		}
		exit, ok, err := r.programs.Next(nextRefresh)
		if err != nil {
			return errors.Join(err, r.reportLosses())
		}
		if ok {
			r.report(ctx, exit)
		}
	}
	return nil
}

// refresh does the periodic work, and sets the source's state.
func (r *reader) refresh(ctx context.Context) {
	defer watchdog.Turn(ctx, "exits")()
	r.attachOOMScope()
	err := r.reportLosses()
	if err == nil {
		err = r.setPodParents()
	}
	if err != nil {
		r.Source.Fail(err)
		return
	}
	if r.stopFallback != nil { // only now, since the programs report nothing until they know the pods' cgroups
		r.stopFallback()
	}
	if r.oomScopeErr != nil {
		r.Source.Fail(fmt.Errorf("exits are reported, but not whose limit an OOM kill hit: %w", r.oomScopeErr))
		return
	}
	r.Source.OK("")
}

func (r *reader) attachOOMScope() {
	if r.oomScopeAttached || !r.oomScopeRetry.Due() {
		return
	}
	r.oomScopeErr = r.programs.TraceOOMScope()
	if r.oomScopeErr != nil {
		r.oomScopeRetry.Failed(r.oomScopeErr)
		return
	}
	r.oomScopeAttached = true
}

func (r *reader) reportLosses() error {
	lost, err := r.programs.Lost()
	if err != nil || lost <= r.lost {
		return err
	}
	loss := &epitaphv1.Loss{Count: lost - r.lost, Where: "kernel"}
	r.Emit(&epitaphv1.Event{Time: timestamppb.Now(), Kind: &epitaphv1.Event_Loss{Loss: loss}})
	r.lost = lost
	return nil
}

func (r *reader) setPodParents() error {
	tree, err := r.FindTree()
	if err != nil {
		return err
	}
	parents, err := tree.PodParents()
	if err != nil {
		return err
	}
	return r.programs.SetPodParents(parents)
}

func (r *reader) report(ctx context.Context, exit bpf.Exit) {
	defer watchdog.Turn(ctx, "exits")()
	id := processID{exit.Process.PID, exit.Start}
	if slices.Contains(r.recent[:], id) {
		return
	}
	r.recent[r.next] = id
	r.next = (r.next + 1) % len(r.recent)

	age := host.Monotonic() - exit.Time
	event := toEvent(exit, time.Now().Add(-age))
	if event == nil {
		return
	}
	if r.AddFacts != nil {
		r.AddFacts(ctx, exit, event)
	}
	r.Emit(event)
}
