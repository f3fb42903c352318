package server

import (
	"net"
	"net/netip"
	"sync"
	"time"
)

// Bound is on all addresses together, and on each, so that one node's pods cannot lock out another node's agent.
type Bound struct{ Total, PerAddress int }

// Listener closes a connection beyond its bounds at once, before it has cost a handshake.
type Listener struct {
	net.Listener
	// Open is on connections at one time, and New on those of one second.
	Open, New Bound
	Refused   func()

	mu           sync.Mutex
	open, recent connectionCount
	second       time.Time
}

type connectionCount struct {
	total     int
	byAddress map[netip.Addr]int
}

func (t *connectionCount) within(b Bound, from netip.Addr) bool {
	return t.total < b.Total && t.byAddress[from] < b.PerAddress
}

func (t *connectionCount) add(from netip.Addr, n int) {
	if t.byAddress == nil {
		t.byAddress = map[netip.Addr]int{}
	}
	t.total += n
	t.byAddress[from] += n
	if t.byAddress[from] == 0 {
		delete(t.byAddress, from)
	}
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		accepted, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		from := accepted.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()
		if l.admit(from, time.Now()) {
			return &connection{accepted, sync.OnceFunc(func() { l.release(from) })}, nil
		}
		l.Refused()
		_ = accepted.Close()
	}
}

func (l *Listener) admit(from netip.Addr, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.second) >= time.Second {
		l.second = now
		l.recent = connectionCount{}
	}
	if !l.open.within(l.Open, from) || !l.recent.within(l.New, from) {
		return false
	}
	l.open.add(from, 1)
	l.recent.add(from, 1)
	return true
}

func (l *Listener) release(from netip.Addr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open.add(from, -1)
}

type connection struct {
	net.Conn
	release func()
}

func (c *connection) Close() error {
	c.release()
	return c.Conn.Close()
}
