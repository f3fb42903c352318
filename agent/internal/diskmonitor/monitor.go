// Package diskmonitor compares what package diskusage measures with the pods' limits and the kubelet's eviction
// thresholds, forecasts when those will be met, and warns.
package diskmonitor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Config is what a Monitor works with.
type Config struct {
	Root   host.Root
	Layout Layout
	// Level is the share of a filesystem in use from which it warns.
	Level float64
	// Pods returns another slice after any change.
	Pods   func() []kube.Pod
	Checks func() []eviction.Check
	Ledger *diskusage.Ledger
	Layers *layers.Finder
	Images *layers.Images
	Emit   func(*epitaphv1.Event)
	Source sources.Source
	// PodMetrics exports series for each pod.
	PodMetrics bool
}

// Monitor checks the limits whenever the ledger changes, and the filesystems each second.
type Monitor struct {
	Config

	snapshot atomic.Pointer[podSnapshot]
	changed  chan struct{}

	mu          sync.Mutex
	firstPods   time.Time // when a pod was first seen
	measured    time.Time // when the filesystems last were
	peaks       peaks
	pods        []pod
	joined      *podSnapshot // the snapshot that pods was built from
	unsampled   bool         // the gauges have yet to sample these pods
	limits      limitWatch
	filesystems []*filesystem
}

// New returns a monitor, and points the ledger at its pods.
func New(config Config) *Monitor {
	m := &Monitor{Config: config, changed: make(chan struct{}, 1), peaks: peaks{}}
	m.snapshot.Store(&podSnapshot{})
	m.Ledger.Folders = m.Folders
	m.Ledger.Changed = func() {
		select {
		case m.changed <- struct{}{}:
		default:
		}
	}
	return m
}

// Run watches until the context ends.
func (m *Monitor) Run(ctx context.Context) error {
	due := timers.Aligned(time.Second)
	filesystems := true
	for {
		done := watchdog.Turn(ctx, "filesystems")
		for _, event := range m.check(filesystems, time.Now()) {
			m.Emit(event)
		}
		done()
		select {
		case <-ctx.Done():
			return nil
		case <-m.changed:
			filesystems = false
		case <-due:
			due = timers.Aligned(time.Second)
			filesystems = true
		}
	}
}

func (m *Monitor) check(filesystems bool, now time.Time) (events []*epitaphv1.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	snapshot := m.snapshot.Load()
	changed := !filesystems || snapshot != m.joined
	if changed {
		m.pods = join(snapshot, m.Ledger.Report())
		m.joined = snapshot
		m.unsampled = true
		if m.firstPods.IsZero() && len(m.pods) > 0 {
			m.firstPods = now
		}
		m.peaks.update(m.pods)
	}
	if filesystems {
		if m.unsampled {
			m.peaks.dropGone(m.pods)
		}
		events = m.measureFilesystems(m.pods, now)
		m.measured = now
		m.unsampled = now.Sub(m.firstPods) <= startupPeriod
	}
	if !changed {
		return events
	}
	var nodeFS uint64
	if i := slices.IndexFunc(m.filesystems, func(fs *filesystem) bool { return fs.serves(NodeFS) }); i >= 0 {
		nodeFS = m.filesystems[i].Device
	}
	return append(m.limits.check(m.pods, nodeFS, now), events...)
}

// Overruns returns an event, without a time, for each limit that is passed now.
func (m *Monitor) Overruns() []*epitaphv1.Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.limits.overruns
}

// Pressures says which pods took the bytes or inodes that are short. The kubelet does not say which filesystem it evicts
// for, so where two are short the result is marked partial.
func (m *Monitor) Pressures() []*epitaphv1.Pressure {
	m.mu.Lock()
	defer m.mu.Unlock()
	var pressures []*epitaphv1.Pressure
	for _, fs := range m.filesystems {
		for i := range fs.gauges {
			pressure := fs.gauges[i].Pressure()
			if pressure == nil {
				continue
			}
			j := slices.IndexFunc(pressures, func(p *epitaphv1.Pressure) bool { return p.GetResource() == pressure.GetResource() })
			if j >= 0 {
				pressures[j] = proto.CloneOf(pressures[j])
				pressures[j].Partial = true
			} else {
				pressures = append(pressures, pressure)
			}
		}
	}
	return pressures
}
