package limits

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var connectionFailures = map[syscall.Errno]string{
	syscall.ECONNREFUSED: api.ConnectionRefused,
	syscall.ETIMEDOUT:    api.ConnectionTimedOut,
	syscall.EHOSTUNREACH: api.ConnectionUnreachable,
	syscall.ENETUNREACH:  api.ConnectionUnreachable,
	syscall.ECONNRESET:   api.ConnectionReset,
	syscall.EPIPE:        api.ConnectionClosed,
}

// Connection returns the last that failed just before a container's exit, or nil.
func (w *Watcher) Connection(exit bpf.Exit) *epitaphv1.FailedConnection {
	programs := w.programs.Load()
	if programs == nil {
		return nil
	}
	return lastFailure(programs.FailedConnections(exit.CgroupID), exit.Time)
}

// lastFailure leaves out what the exit itself has cut off. It takes a close by the peer only where there is nothing else.
func lastFailure(failures []bpf.FailedConnection, exit time.Duration) *epitaphv1.FailedConnection {
	failures = slices.DeleteFunc(failures, func(f bpf.FailedConnection) bool {
		return connectionFailures[f.Error] == "" || f.Time > exit || exit-f.Time > explainsFor
	})
	if len(failures) == 0 {
		return nil
	}
	closed := func(f bpf.FailedConnection) bool { return f.Error == syscall.EPIPE }
	if others := slices.DeleteFunc(slices.Clone(failures), closed); len(others) > 0 {
		failures = others
	}
	last := slices.MaxFunc(failures, func(a, b bpf.FailedConnection) int { return cmp.Compare(a.Time, b.Time) })
	return &epitaphv1.FailedConnection{Kind: connectionFailures[last.Error], Peer: last.Peer.String(), MillisecondsBefore: (exit - last.Time).Milliseconds()}
}

// Listening returns the lowest ports, with their addresses, that a container has had open since a time on CLOCK_MONOTONIC.
func (w *Watcher) Listening(cgroupID uint64, since time.Duration) (addresses []string) {
	programs := w.programs.Load()
	if programs == nil {
		return nil
	}
	open := programs.Listeners(cgroupID, since)
	slices.SortFunc(open, func(a, b netip.AddrPort) int { return int(a.Port()) - int(b.Port()) })
	for _, address := range open[:min(len(open), wire.MaxListeners)] {
		addresses = append(addresses, address.String())
	}
	return addresses
}
