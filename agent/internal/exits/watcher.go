// Package exits turns the kernel's reports of container exits into events.
package exits

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Watcher reports the exit of each container's main process.
type Watcher struct {
	FindTree func() (cgroups.Tree, error)
	Emit     func(*epitaphv1.Event)
	Source   sources.Source
	NoEBPF   bool
	// AddFacts, if set, completes each event before it is emitted.
	AddFacts func(context.Context, bpf.Exit, *epitaphv1.Event)
	// Fallback runs while eBPF is off or has failed. Its context ends once eBPF works, and it may be started again.
	Fallback func(context.Context) error

	load         func() (programs, error) // nil except in tests
	stopFallback func()                   // nil while Fallback is not running
}

// Run watches until the context ends. If the programs fail to load or to be read, it says so in the Source, runs the
// fallback, and loads them again when bpf.Retry allows.
func (w *Watcher) Run(ctx context.Context) error {
	if w.NoEBPF {
		w.Source.Fail(fmt.Errorf("eBPF is switched off: %w", errors.ErrUnsupported))
		return w.Fallback(ctx)
	}
	group, ctx := errgroup.WithContext(ctx)
	var retry bpf.Retry
	for ctx.Err() == nil {
		err := w.loadAndRead(ctx, &retry)
		if err == nil {
			break
		}
		w.Source.Fail(err)
		w.startFallback(ctx, group)
		retry.Failed(err)
		retry.Wait(ctx)
	}
	return group.Wait()
}

// loadAndRead returns nil only when the context has ended.
func (w *Watcher) loadAndRead(ctx context.Context, retry *bpf.Retry) error {
	loaded, err := w.loadPrograms(ctx)
	if err != nil {
		return err
	}
	defer loaded.Close()
	retry.Loaded()
	r := reader{Watcher: w, programs: loaded}
	return r.run(ctx)
}

func (w *Watcher) loadPrograms(ctx context.Context) (programs, error) {
	defer watchdog.Turn(ctx, "exits")()
	if w.load != nil {
		return w.load()
	}
	return bpf.WatchExits()
}

func (w *Watcher) startFallback(ctx context.Context, group *errgroup.Group) {
	if w.stopFallback != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	group.Go(func() error {
		defer close(stopped)
		return w.Fallback(ctx)
	})
	w.stopFallback = func() {
		cancel()
		<-stopped
		w.stopFallback = nil
	}
}
