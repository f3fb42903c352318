// Package limits tells which limit a container ran into before it failed, where it crashed, and which connection failed.
package limits

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
)

// refreshInterval is how often the kubepods cgroup is looked up again, and drivers that have been loaded get their probes.
const refreshInterval = 30 * time.Second

// Watcher keeps the programs loaded.
type Watcher struct {
	FindTree func() (cgroups.Tree, error)
	Source   sources.Source
	NoEBPF   bool

	programs       atomic.Pointer[bpf.Limits]
	readingSymbols sync.Mutex
}

// Run watches until the context ends.
func (w *Watcher) Run(ctx context.Context) error {
	if w.NoEBPF {
		w.Source.Fail(fmt.Errorf("eBPF is switched off: %w", errors.ErrUnsupported))
		return nil
	}
	programs := w.load(ctx)
	if programs == nil {
		return nil
	}
	defer programs.Close()
	w.programs.Store(programs)
	for {
		w.refresh(ctx, programs)
		select {
		case <-ctx.Done():
			return nil
		case <-timers.Aligned(refreshInterval):
		}
	}
}

// load returns nil only when the context has ended.
func (w *Watcher) load(ctx context.Context) *bpf.Limits {
	var retry bpf.Retry
	for ctx.Err() == nil {
		programs, err := bpf.WatchLimits()
		if err == nil {
			return programs
		}
		w.Source.Fail(err)
		retry.Failed(err)
		retry.Wait(ctx)
	}
	return nil
}

func (w *Watcher) refresh(ctx context.Context, programs *bpf.Limits) {
	defer watchdog.Turn(ctx, "limits")()
	treeErr := w.setPodParents(programs)
	missing, err := programs.Attach()
	switch {
	case treeErr != nil || err != nil:
		w.Source.Fail(errors.Join(treeErr, err))
	case len(missing) > 0:
		w.Source.OK("this kernel has no hook for: " + strings.Join(missing, ", "))
	default:
		w.Source.OK("")
	}
}

func (w *Watcher) setPodParents(programs *bpf.Limits) error {
	tree, err := w.FindTree()
	if err != nil {
		return err
	}
	parents, err := tree.PodParents()
	if err != nil {
		return err
	}
	return programs.SetPodParents(parents)
}

// Hit looks up a container's note of one kind.
func (w *Watcher) Hit(cgroupID uint64, kind bpf.HitKind) (bpf.Hit, bool) {
	programs := w.programs.Load()
	if programs == nil {
		return bpf.Hit{}, false
	}
	return programs.Hit(cgroupID, kind)
}

// LastDrop is when a full conntrack table last dropped a packet from an address, on CLOCK_MONOTONIC.
func (w *Watcher) LastDrop(source netip.Addr) (time.Duration, bool) {
	programs := w.programs.Load()
	if programs == nil {
		return 0, false
	}
	return programs.LastDrop(source)
}
