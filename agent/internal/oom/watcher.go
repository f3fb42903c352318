// Package oom finds OOM kills on a node without eBPF. The kernel's log names the container and the victim, but the
// kernel leaves reports out when they come fast. The cgroup counters miss none, and name only the pod.
package oom

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/kmsg"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// pollInterval is short because a pod's cgroup goes a moment after its last container.
const pollInterval = time.Second

// Watcher emits a ProcessOOM from each of its two sources. The aggregator prefers the log's.
type Watcher struct {
	FindTree func() (cgroups.Tree, error)
	Emit     func(*epitaphv1.Event)
	Source   sources.Source

	tree   cgroups.Tree
	counts map[string]counts // one for each pod; nil before the first reading
}

// Run watches until the context ends.
func (w *Watcher) Run(ctx context.Context) error {
	var group errgroup.Group
	group.Go(func() error {
		err := w.follow(ctx)
		if ctx.Err() == nil {
			w.Source.Fail(fmt.Errorf("only cgroup counters are read: %w", err))
		}
		return nil
	})
	timers.Repeat(ctx, pollInterval, w.poll)
	return group.Wait()
}

func (w *Watcher) emit(podUID string, kill *epitaphv1.ProcessOOM) {
	w.Emit(&epitaphv1.Event{
		Time: timestamppb.Now(),
		Pod:  &epitaphv1.PodRef{Uid: podUID},
		Kind: &epitaphv1.Event_ProcessOom{ProcessOom: kill},
	})
}

func (w *Watcher) follow(ctx context.Context) error {
	var current reportParser
	return kmsg.Follow(ctx, func(record string) {
		if record == "" {
			w.Source.OK("")
			current = reportParser{}
			return
		}
		podUID, kill := current.read(record)
		if kill != nil {
			w.emit(podUID, kill)
		}
	})
}

func (w *Watcher) poll(ctx context.Context) {
	defer watchdog.Turn(ctx, "oom")()
	if w.tree.Root == "" {
		var err error
		w.tree, err = w.FindTree()
		if err != nil {
			return // the source "signals" says so
		}
	}
	if w.tree.V1 {
		return // a pod's counters there do not include its containers
	}
	now := map[string]counts{}
	for uid, folder := range w.tree.PodFolders() {
		read, ok := readCounts(folder)
		if !ok {
			continue
		}
		now[uid] = read
		if w.counts == nil || read == w.counts[uid] {
			continue
		}
		limit, _ := w.tree.MemoryLimit(folder)
		if kill := read.killSince(w.counts[uid], limit); kill != nil {
			w.emit(uid, &epitaphv1.ProcessOOM{Kill: kill, Source: "counters"})
		}
	}
	w.counts = now
}
