// Package netconsole keeps the kernel's netconsole pointed at the aggregators, so that a panic's log reaches them, and
// tests that it delivers.
package netconsole

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// checkInterval is how long a change of the network can go unnoticed, and quietChecks times that any other change, such
	// as a crash kernel that has been loaded.
	checkInterval, quietChecks = 5 * time.Second, 6
	// refusedInterval spaces the tries on a device that the kernel refused, since each one writes to the kernel's log.
	refusedInterval = 5 * time.Minute
)

// Manager owns a netconsole target for each aggregator, and leaves any other alone. They stay armed when the agent stops.
type Manager struct {
	Name        string // of the first target
	Root        host.Root
	Aggregators func() []netip.AddrPort
	// Off disables the channel. Source may then be unset.
	Off    bool
	Source sources.Source
	// OnChange is called whenever the status or a target may have changed.
	OnChange func(Status)

	slots   [wire.MaxAggregators]slot // these and testErr belong to Run
	testErr error
	wake    notify.Signal

	mu     sync.Mutex
	keys   *epitaphv1.BootKeys
	armed  []settings
	tests  coverage.SelfTests[netip.AddrPort]
	status Status
	// unprovenSince does not count the time without an aggregator.
	unprovenSince time.Time
}

// slot is a target, and the last path that the kernel refused it.
type slot struct {
	target
	refused path
	until   time.Time
	err     error
}

// Target returns how the kernel sends to an aggregator, or nil while no target points there.
func (m *Manager) Target(aggregator netip.AddrPort) *epitaphv1.NetconsoleTarget {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.armed {
		if s.remote == aggregator {
			return &epitaphv1.NetconsoleTarget{SourceAddress: s.source.String(), Userdata: s.secret != ""}
		}
	}
	return nil
}

// SetKeys takes the keys from an aggregator that has connected, and so can confirm a test.
func (m *Manager) SetKeys(keys *epitaphv1.BootKeys) {
	m.mu.Lock()
	m.keys = keys
	m.tests.RetryNow()
	m.mu.Unlock()
	m.Wake()
}

// Wake makes Run check the aggregators now.
func (m *Manager) Wake() { m.wake.Notify() }

// Run keeps the targets right until the context ends.
func (m *Manager) Run(ctx context.Context) error {
	if m.Off {
		return nil
	}
	if err := coverage.CheckOwnKernel(m.Root); err != nil {
		m.report(err, "")
		return nil
	}
	network, err := subscribe()
	if err != nil {
		m.report(fmt.Errorf("follow the network: %w", err), "")
		return nil
	}
	defer network.close()
	for ctx.Err() == nil {
		woken := m.wake.Next()
		if err := m.turn(ctx); err != nil {
			m.report(err, "")
			select { // no wake-up counts, or each would run modprobe again
			case <-ctx.Done():
			case <-time.After(refusedInterval):
			}
			continue
		}
		m.awaitChange(ctx, woken, network)
	}
	return nil
}

func (m *Manager) turn(ctx context.Context) error {
	defer watchdog.Turn(ctx, "netconsole")()
	if err := prepare(ctx, m.Root); err != nil {
		return err
	}
	m.reconcile()
	return nil
}

// awaitChange returns at the next check while a test is unconfirmed, or has failed.
func (m *Manager) awaitChange(ctx context.Context, woken <-chan struct{}, network changes) {
	for range quietChecks {
		select {
		case <-ctx.Done():
			return
		case <-woken:
			return
		case <-timers.Aligned(checkInterval):
		}
		if network.take() || m.awaitsTest() {
			return
		}
	}
}

func (m *Manager) awaitsTest() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status.State == wire.Unproven || m.tests.Waiting()
}

func (m *Manager) reconcile() {
	for i := range m.slots {
		m.slots[i].target = targetOf(m.Name, i)
	}
	err := m.pointAll(m.Aggregators())
	var armed []settings
	var details []string
	for _, slot := range m.slots {
		s := slot.read()
		if !s.enabled {
			continue
		}
		proof := "userdata"
		if s.secret == "" {
			proof = "source port"
		}
		armed = append(armed, s)
		detail := fmt.Sprintf("from %s on %s to %s through %s; proof by %s", s.source, s.device, s.remote, s.nextHop, proof)
		details = append(details, detail)
	}
	m.setArmed(armed)
	m.test(time.Now())
	m.report(err, strings.Join(details, ". "))
}

// report sets the status and the source. On a kernel that does not flush netconsole the targets stay armed, since they
// still send the oopses that come before a panic.
func (m *Manager) report(failure error, detail string) {
	on := readKernel()
	if !on.flushes() && !errors.Is(failure, errors.ErrUnsupported) {
		failure = errNoFlush
	}
	m.setStatus(failure, on, time.Now())
	if failure != nil {
		m.Source.Fail(failure)
	} else {
		m.Source.OK(detail)
	}
	m.OnChange(m.Status())
}

// pointAll keeps each target with its aggregator, so that a change of one never disarms the other. While there is no
// aggregator, the targets stay as they are.
func (m *Manager) pointAll(aggregators []netip.AddrPort) (err error) {
	if len(aggregators) == 0 {
		return coverage.ErrNoAggregator
	}
	m.mu.Lock()
	keys := m.keys
	m.mu.Unlock()
	var free []*slot
	taken := map[netip.AddrPort]*slot{}
	for i := range m.slots {
		remote := m.slots[i].read().remote
		if slices.Contains(aggregators, remote) && taken[remote] == nil {
			taken[remote] = &m.slots[i]
		} else {
			free = append(free, &m.slots[i])
		}
	}
	for _, remote := range aggregators {
		wanted, failed := findPath(remote)
		switch {
		case errors.Is(failed, coverage.ErrLocal) && len(aggregators) > 1:
			failed = nil
		case failed != nil:
		case taken[remote] != nil:
			failed = taken[remote].point(wanted, keys)
		default:
			failed = free[0].point(wanted, keys)
			free = free[1:]
		}
		err = errors.Join(err, failed)
	}
	for _, unused := range free {
		err = errors.Join(err, unused.disable()) // its address may now be anyone's
	}
	return err
}

// point arms the target unless it is right already. A path that the kernel refused is not tried for refusedInterval.
func (s *slot) point(wanted path, keys *epitaphv1.BootKeys) error {
	current := s.read()
	if keys == nil { // an agent that has just restarted can still move the keys that the target holds
		keys = current.keys()
	}
	if keys == nil {
		return coverage.ErrNoKey
	}
	if current.enabled && current.path == wanted && current.holds(keys) {
		return nil
	}
	if wanted != s.refused || time.Now().After(s.until) {
		s.err = s.arm(wanted, keys)
		s.refused = path{}
		if s.err != nil {
			s.refused = wanted
			s.until = time.Now().Add(refusedInterval)
		}
	}
	return s.err
}
