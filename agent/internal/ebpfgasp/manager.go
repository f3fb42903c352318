// Package ebpfgasp gets a panic's message out without netconsole. Kprobes hold the dying CPU for a moment, while a sender
// process on another CPU sends sealed frames to the aggregators. The package keeps both running, and tests that they deliver.
package ebpfgasp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

// The bounds on the hold.
const (
	// MinHold has room for bpf.WakeInterval and the sending, and no more.
	MinHold = 50 * time.Millisecond
	// DefaultHold is several times a usual hold, for a sender whose CPU is busy in the kernel, or taken by the hypervisor.
	DefaultHold = 100 * time.Millisecond
	MaxHold     = 2 * time.Second
)

const (
	// checkInterval is how long a changed route or cpuset can go unnoticed. retryInterval is for a channel that is unproven.
	checkInterval, retryInterval = 30 * time.Second, 2 * time.Second
)

var errNotNeeded = coverage.NewGap(wire.ReasonNotNeeded, "netconsole suffices")

// Manager owns the probes and the senders. They end with the agent.
type Manager struct {
	Node, BootID string
	// Woken makes Run check the aggregators again, and whether the channel is needed.
	Woken       *notify.Signal
	Root        host.Root
	Sender      string // the program
	Hold        time.Duration
	Aggregators func() []netip.AddrPort
	// Off disables the channel. Source may then be unset.
	Off    bool
	Needed func() bool
	Source sources.Source
	// OnChange is called whenever the status may have changed.
	OnChange func()

	// These belong to Run.
	hold    *bpf.Hold
	holdErr error // why the last load failed
	retry   bpf.Retry
	load    func(time.Duration) (*bpf.Hold, error) // nil except in tests
	links   links
	senders *senders
	testErr error

	mu     sync.Mutex
	key    []byte
	tests  coverage.SelfTests[path]
	status coverage.Channel
}

// path is one sender's link to one aggregator.
type path struct {
	aggregator netip.AddrPort
	cpu        int
	transport  string
}

// Status is unproven until the Manager has run.
func (m *Manager) Status() coverage.Channel {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.Off:
		return coverage.ChannelOf(wire.EBPF, coverage.NewGap(wire.ReasonFlag, "--ebpf or --ebpf-last-gasp is off"))
	case m.status.State == "":
		return coverage.ChannelOf(wire.EBPF, coverage.ErrStarting)
	}
	return m.status
}

// SetKey takes the boot's key from an aggregator that has connected, and so can confirm a test. The key may be nil.
func (m *Manager) SetKey(key []byte) {
	m.mu.Lock()
	if len(key) == gaspframe.KeyBytes {
		m.key = key
	}
	m.tests.RetryNow()
	m.mu.Unlock()
	m.Woken.Notify()
}

// ConfirmTest records that an aggregator has received a test. It ignores a text that no sender wrote.
func (m *Manager) ConfirmTest(aggregator netip.AddrPort, text string) {
	var token uint64
	by := path{aggregator: aggregator}
	if _, err := fmt.Sscanf(text, "%d %d %s", &token, &by.cpu, &by.transport); err != nil {
		return
	}
	m.mu.Lock()
	m.tests.Confirm(by, token, time.Now())
	m.mu.Unlock()
	m.Woken.Notify()
}

// Run keeps the channel armed while it is needed, until the context ends.
func (m *Manager) Run(ctx context.Context) error {
	if m.Off {
		return nil
	}
	if err := coverage.CheckOwnKernel(m.Root); err != nil {
		m.report(err)
		return nil
	}
	defer m.disarm()
	for {
		woken := m.Woken.Next()
		// The turn's waits are bounded by dialTimeout and startTimeout, which add up to less than the watchdog's grace.
		done := watchdog.Turn(ctx, "lastgasp")
		err := m.reconcile(ctx)
		m.report(err)
		done()
		pause := checkInterval
		if m.Status().State == wire.Unproven {
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-woken:
		case <-timers.Aligned(pause):
		}
	}
}

// reconcile returns nil once the senders run as they should.
func (m *Manager) reconcile(ctx context.Context) error {
	if !m.Needed() {
		m.disarm()
		return errNotNeeded
	}
	cpus, err := chooseCPUs()
	if err != nil {
		m.disarm()
		return err
	}
	aggregators := m.Aggregators()
	linkErr := m.links.update(ctx, aggregators, m.needsTCP, m.Woken.Notify)
	if errors.Is(linkErr, coverage.ErrLocal) {
		m.disarm()
		return linkErr
	}
	if err := m.attach(); err != nil {
		m.disarm()
		return err
	}
	m.mu.Lock()
	key := m.key
	m.mu.Unlock()
	if len(m.links) == 0 {
		return linkErr
	}
	if key == nil {
		return coverage.ErrNoKey
	}
	if err := m.runSenders(setup{cpus, key, slices.Clone(m.links)}); err != nil {
		return err
	}
	m.test()
	return linkErr
}

// attach loads the probes if they are missing. Until a retry is due, it repeats the last failure.
func (m *Manager) attach() error {
	if m.hold != nil {
		return nil
	}
	if !m.retry.Due() {
		return m.holdErr
	}
	load := bpf.StartHold
	if m.load != nil {
		load = m.load
	}
	hold, err := load(m.Hold)
	if err == nil {
		m.hold = hold
		m.retry.Loaded()
		return nil
	}
	m.retry.Failed(err)
	switch {
	case errors.Is(err, bpf.ErrLockdown):
		err = coverage.NewGap(wire.ReasonLockdown, "%v", err)
	case errors.Is(err, bpf.ErrUnsupported):
		err = coverage.NewGap(wire.ReasonNoProbes, "%v", err)
	}
	m.holdErr = err
	return err
}

// runSenders starts new ones before it stops the old, so that a change leaves no gap.
func (m *Manager) runSenders(wanted setup) error {
	old := m.senders
	if old != nil && old.matches(wanted) {
		return nil
	}
	started, err := m.startSenders(wanted)
	if err != nil {
		return err
	}
	m.senders = started
	m.mu.Lock()
	m.tests.Forget(func(p path) bool { return old == nil || !old.keepsProof(p, wanted) })
	m.mu.Unlock()
	old.stop()
	return nil
}

func (m *Manager) report(failure error) {
	var detail string
	if failure == nil {
		detail, failure = m.confirmed()
	}
	switch {
	case failure == nil:
		m.Source.OK(detail)
	case errors.Is(failure, errNotNeeded):
		m.Source.OK("not armed, since netconsole suffices")
	default:
		m.Source.Fail(failure)
	}
	m.mu.Lock()
	m.status = coverage.ChannelOf(wire.EBPF, failure)
	m.mu.Unlock()
	m.OnChange()
}

// disarm ends the hold first, so that no panic waits for a sender that has gone.
func (m *Manager) disarm() {
	if m.hold != nil {
		_ = m.hold.Close() // closing the files detaches the probes in any case
	}
	m.senders.stop()
	m.links.closeAll()
	m.hold, m.senders = nil, nil
}
