package netconsole

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/wire"
)

// confirmWithin is how long netconsole may stay unproven before the eBPF channel is armed.
const confirmWithin = 20 * time.Second

// Status is the channel's state.
type Status struct {
	coverage.Channel
	Risks []string
	// Suffices says that the eBPF channel is not needed: netconsole delivers any panic with its secret, or is still being tested.
	Suffices bool
}

// Status is unproven until the Manager has run.
func (m *Manager) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.Off:
		return Status{Channel: coverage.ChannelOf(wire.Netconsole, coverage.NewGap(wire.ReasonFlag, "--netconsole is off"))}
	case m.status.State == "":
		return Status{Channel: coverage.ChannelOf(wire.Netconsole, coverage.ErrStarting), Suffices: true}
	}
	return m.status
}

// ConfirmTest records that an aggregator has received a test line. It ignores a token that is not netconsole's.
func (m *Manager) ConfirmTest(aggregator netip.AddrPort, token string) {
	number, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return
	}
	m.mu.Lock()
	m.tests.Confirm(aggregator, number, time.Now())
	m.mu.Unlock()
	m.Wake()
}

// Retest sends a new test line.
func (m *Manager) Retest() {
	m.mu.Lock()
	m.tests.Retest()
	m.mu.Unlock()
	m.Wake()
}

// Tested reports whether every target's aggregator has confirmed the latest test.
func (m *Manager) Tested() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	untested := func(s settings) bool { return !m.tests.Tested(s.remote) }
	return len(m.armed) > 0 && !slices.ContainsFunc(m.armed, untested)
}

// setArmed records the enabled targets. One that has changed must be tested again.
func (m *Manager) setArmed(armed []settings) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var remotes []netip.AddrPort
	for _, s := range armed {
		remotes = append(remotes, s.remote)
		if !slices.Contains(m.armed, s) {
			m.tests.Forget(func(remote netip.AddrPort) bool { return remote == s.remote })
		}
	}
	m.tests.Expect(remotes)
	m.armed = armed
}

// test writes a line if one is due. A write can wait for a slow console, so it holds no lock.
func (m *Manager) test(now time.Time) {
	m.mu.Lock()
	token, due := m.tests.Due(now)
	m.mu.Unlock()
	if due {
		m.testErr = writeTestLine(token)
	}
}

// writeTestLine uses the mildest level that reaches the consoles, and never one that is broadcast to terminals.
func writeTestLine(token uint64) error {
	var limit int
	if _, err := fmt.Sscan(host.Setting("/proc/sys/kernel/printk"), &limit); err != nil || limit < 3 {
		return errors.New("the console's log level is below 3")
	}
	level := min(limit-1, 6)
	line := fmt.Appendf(nil, "<%d>%s%d\n", level, wire.TestLine, token)
	return os.WriteFile("/dev/kmsg", line, 0)
}

// setStatus takes the failure to arm the targets, if there was one.
func (m *Manager) setStatus(failure error, on kernel, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := Status{Channel: coverage.ChannelOf(wire.Netconsole, m.gap(failure, now))}
	if status.State != wire.Unsupported || status.Reason == wire.ReasonNoFlush {
		status.Risks = on.risks()
	}
	awaitsAggregator := status.Reason == wire.ReasonNoAggregator || status.Reason == wire.ReasonNoKey
	if status.State == wire.Proven || awaitsAggregator || m.unprovenSince.IsZero() {
		m.unprovenSince = now
	}
	lacksUserdata := slices.ContainsFunc(m.armed, func(s settings) bool { return s.secret == "" })
	works := status.State != wire.Unsupported && status.Reason != wire.ReasonFailed
	status.Suffices = works && len(status.Risks) == 0 && !lacksUserdata && now.Sub(m.unprovenSince) < confirmWithin
	if len(status.Risks) > 0 && !slices.Equal(status.Risks, m.status.Risks) {
		slog.Info("netconsole may never send this node's last gasp", "risks", status.Risks)
	}
	m.status = status
}

// gap returns why the channel is not proven, or nil.
func (m *Manager) gap(failure error, now time.Time) error {
	var unconfirmed []netip.AddrPort
	for _, s := range m.armed {
		if !m.tests.Proven(s.remote, now) {
			unconfirmed = append(unconfirmed, s.remote)
		}
	}
	switch {
	case failure != nil || len(unconfirmed) == 0:
		return failure
	case m.testErr != nil:
		return fmt.Errorf("cannot write a test line: %w", m.testErr)
	}
	return coverage.NewGap(wire.ReasonUnconfirmed,
		"%v has confirmed no test line; a firewall may drop UDP, or a wrong guess may have ended its trust in the source port", unconfirmed)
}
