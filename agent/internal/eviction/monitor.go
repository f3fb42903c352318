package eviction

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	sampleInterval = 2 * time.Second // the kubelet looks every 10 s
	configInterval = 5 * time.Minute // a kubelet's configuration changes only when it restarts
	retryInterval  = 15 * time.Second
	configTimeout  = 30 * time.Second
)

// Monitor samples the signals, and emits an event whenever one crosses a threshold. Until it has read the kubelet's
// thresholds it has none, since Kubernetes' defaults would only be a guess.
type Monitor struct {
	Observe                        func() (map[string]Observation, error)
	Config                         func(context.Context) (KubeletConfig, error)
	Uses                           func(resource string) map[string]growth.Use
	Emit                           func(*epitaphv1.Event)
	SignalsSource, ThresholdSource sources.Source

	resources []*trackedResource // these belong to Run

	mu         sync.Mutex
	thresholds []threshold
	hugepages  int64
	report     Report
	pressures  []*epitaphv1.Pressure
}

// Report is the latest sample.
type Report struct {
	Signals    map[string]Observation `json:"signals"`
	Thresholds []Check                `json:"thresholds"`
}

// Report returns the latest sample.
func (m *Monitor) Report() Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.report
}

// Pressures says which pods took the memory or the process IDs that are short.
func (m *Monitor) Pressures() []*epitaphv1.Pressure {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pressures
}

// Run samples until the context ends.
func (m *Monitor) Run(ctx context.Context) error {
	m.resources = newResources()
	var group errgroup.Group
	group.Go(func() error {
		m.pollThresholds(ctx)
		return nil
	})
	timers.Repeat(ctx, sampleInterval, m.sample)
	return group.Wait()
}

func (m *Monitor) pollThresholds(ctx context.Context) {
	for {
		pause := configInterval
		if err := m.fetchThresholds(ctx); err != nil {
			m.ThresholdSource.Fail(err)
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 0.2)):
		}
	}
}

func (m *Monitor) fetchThresholds(ctx context.Context) error {
	ctx, done := watchdog.TurnWithTimeout(ctx, "thresholds", configTimeout)
	defer done()
	config, err := m.Config(ctx)
	if err != nil {
		return err
	}
	thresholds, err := config.thresholds()
	if err != nil {
		return err
	}
	m.mu.Lock()
	m.thresholds = thresholds
	m.hugepages = config.Hugepages
	m.mu.Unlock()
	m.ThresholdSource.OK("")
	return nil
}

func (m *Monitor) sample(ctx context.Context) {
	defer watchdog.Turn(ctx, "signals")()
	observed, err := m.Observe()
	if err != nil {
		m.SignalsSource.Fail(err)
	} else {
		m.SignalsSource.OK("")
	}
	m.mu.Lock()
	if memory, ok := observed[Memory]; ok && m.hugepages > 0 {
		observed[Memory] = Observation{Available: max(memory.Available-m.hugepages, 0), Capacity: memory.Capacity, Hugepages: m.hugepages}
	}
	checks, crossed := check(m.thresholds, observed, m.report.Thresholds)
	report := Report{Signals: observed, Thresholds: checks}
	m.report = report
	m.mu.Unlock()
	pressures := m.track(report, time.Now())
	m.mu.Lock()
	m.pressures = pressures
	m.mu.Unlock()
	for _, c := range crossed {
		crossing := &epitaphv1.SignalCrossing{
			Signal:    c.Signal,
			Hard:      c.Hard,
			Met:       c.Met,
			Available: c.Available,
			Capacity:  c.Capacity,
			Threshold: c.Threshold,
		}
		m.Emit(&epitaphv1.Event{Time: timestamppb.Now(), Kind: &epitaphv1.Event_SignalCrossing{SignalCrossing: crossing}})
	}
}
