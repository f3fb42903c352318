// Package exits turns the kernel's reports of container exits into events.
package exits

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// upkeepInterval is how often the kubepods cgroup is looked up again, and losses are counted.
const upkeepInterval = 10 * time.Second

// Watcher reports the exit of each container's main process.
type Watcher struct {
	FindTree func() (cgroups.Tree, error)
	Emit     func(*epitaphv1.Event)
	Source   sources.Source
	// NoEBPF goes straight to Fallback, which otherwise runs where the programs cannot.
	NoEBPF   bool
	Fallback func(context.Context) error

	lost   uint64
	recent [32]identity // the last exits, since threads that end together each report their process
	next   int
}

type identity struct {
	pid   uint32
	start time.Duration
}

// Run watches until the context ends. On a kernel that cannot run the programs, it says so and falls back.
func (w *Watcher) Run(ctx context.Context) error {
	err := fmt.Errorf("eBPF is switched off: %w", errors.ErrUnsupported)
	if !w.NoEBPF {
		err = w.watch(ctx)
	}
	if err == nil {
		return nil
	}
	w.Source.Fail(err)
	return w.Fallback(ctx)
}

func (w *Watcher) watch(ctx context.Context) error {
	kernel, err := bpf.WatchExits()
	if err != nil {
		return err
	}
	defer kernel.Close()
	scopeErr := kernel.TraceOOMScope()
	defer context.AfterFunc(ctx, kernel.Wake)()

	var due time.Time
	for ctx.Err() == nil {
		if !time.Now().Before(due) {
			due = time.Now().Add(upkeepInterval)
			switch err := w.upkeep(kernel); {
			case err != nil:
				w.Source.Fail(err)
			case scopeErr != nil:
				w.Source.Fail(fmt.Errorf("exits are reported, but not whose limit an OOM kill hit: %w", scopeErr))
			default:
				w.Source.OK("")
			}
		}
		exit, ok, err := kernel.Next(due)
		if err != nil {
			return err
		}
		if ok {
			w.report(exit)
		}
	}
	return nil
}

func (w *Watcher) upkeep(kernel *bpf.Exits) error {
	lost, err := kernel.Lost()
	if err != nil {
		return err
	}
	if lost > w.lost {
		w.Emit(&epitaphv1.Event{Time: timestamppb.Now(), Kind: &epitaphv1.Event_Loss{Loss: &epitaphv1.Loss{Count: lost - w.lost, Where: "kernel"}}})
		w.lost = lost
	}
	tree, err := w.FindTree()
	if err != nil {
		return err
	}
	parents, err := tree.PodParents()
	if err != nil {
		return err
	}
	return kernel.SetPodParents(parents)
}

func (w *Watcher) report(exit bpf.Exit) {
	id := identity{exit.Process.PID, exit.Start}
	if slices.Contains(w.recent[:], id) {
		return
	}
	w.recent[w.next], w.next = id, (w.next+1)%len(w.recent)

	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for a clock that does not exist
	if event := toEvent(exit, time.Now().Add(exit.Time-time.Duration(now.Nano()))); event != nil {
		w.Emit(event)
	}
}
