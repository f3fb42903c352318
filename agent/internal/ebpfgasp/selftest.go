package ebpfgasp

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/wire"
)

// test sends a test message if one is due.
func (m *Manager) test() {
	var paths []path
	for _, l := range m.links {
		for _, cpu := range m.senders.cpus {
			paths = append(paths, path{l.aggregator, cpu, l.transport})
		}
	}
	m.mu.Lock()
	m.tests.Expect(paths)
	token, due := m.tests.Due(time.Now())
	m.mu.Unlock()
	if due {
		m.testErr = m.hold.Test(token)
		for _, l := range m.links {
			l.firstTested = cmp.Or(l.firstTested, time.Now())
		}
	}
}

// Retest sends a new test message.
func (m *Manager) Retest() {
	m.mu.Lock()
	m.tests.Retest()
	m.mu.Unlock()
	m.Woken.Notify()
}

// Tested reports whether each sender's latest test has reached each aggregator, by either transport.
func (m *Manager) Tested() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	paths := m.tests.Paths()
	untested := func(p path) bool {
		return !m.tests.Tested(path{p.aggregator, p.cpu, gaspframe.UDP}) && !m.tests.Tested(path{p.aggregator, p.cpu, gaspframe.TCP})
	}
	return len(paths) > 0 && !slices.ContainsFunc(paths, untested)
}

// proven reports whether both senders have reached an aggregator by a transport.
func (m *Manager) proven(aggregator netip.AddrPort, transport string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.senders == nil {
		return false
	}
	for _, cpu := range m.senders.cpus {
		if !m.tests.Proven(path{aggregator, cpu, transport}, time.Now()) {
			return false
		}
	}
	return true
}

// needsTCP is true once UDP has stayed unconfirmed for retryInterval. It waits because each connection costs the aggregator memory.
func (m *Manager) needsTCP(udp *link) bool {
	return !udp.firstTested.IsZero() && time.Since(udp.firstTested) >= retryInterval && !m.proven(udp.aggregator, gaspframe.UDP)
}

// confirmed describes the links that are proven, or returns why there is an aggregator without one.
func (m *Manager) confirmed() (detail string, err error) {
	var proven []string
	var unconfirmed []netip.AddrPort
	for _, l := range m.links {
		switch {
		case m.proven(l.aggregator, l.transport):
			proven = append(proven, fmt.Sprintf("%s by %s", l.aggregator, strings.ToUpper(l.transport)))
		case l.transport == gaspframe.UDP && !m.proven(l.aggregator, gaspframe.TCP):
			unconfirmed = append(unconfirmed, l.aggregator)
		}
	}
	switch {
	case len(unconfirmed) == 0:
		return fmt.Sprintf("from CPUs %v to %s", m.senders.cpus, strings.Join(proven, " and ")), nil
	case m.testErr != nil:
		return "", fmt.Errorf("cannot begin a test: %w", m.testErr)
	}
	return "", coverage.NewGap(wire.ReasonUnconfirmed,
		"%v has confirmed no test; a firewall may drop both UDP and TCP to that port, or it may run another release", unconfirmed)
}
