package limits

import (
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
}

// Connection returns the last that failed just before a container's exit, or nil.
func (w *Watcher) Connection(exit bpf.Exit) *epitaphv1.FailedConnection {
	programs := w.programs.Load()
	if programs == nil {
		return nil
	}
	return lastFailure(programs.FailedConnections(exit.CgroupID), exit.Time)
}

// lastFailure leaves out what the exit itself has cut off.
func lastFailure(failures []bpf.FailedConnection, exit time.Duration) (last *epitaphv1.FailedConnection) {
	nearest := explainsFor
	for _, failure := range failures {
		kind := connectionFailures[failure.Error]
		if before := exit - failure.Time; kind != "" && before >= 0 && before <= nearest {
			nearest = before
			last = &epitaphv1.FailedConnection{Kind: kind, Peer: failure.Peer.String(), MillisecondsBefore: before.Milliseconds()}
		}
	}
	return last
}

// Listening returns the lowest ports, with their addresses, that a container had open when it was asked to stop.
func (w *Watcher) Listening(exit bpf.Exit) (addresses []string) {
	programs := w.programs.Load()
	if programs == nil || exit.Stop.Signal == 0 {
		return nil
	}
	open := programs.Listeners(exit.CgroupID, exit.Stop.Time)
	slices.SortFunc(open, func(a, b netip.AddrPort) int { return int(a.Port()) - int(b.Port()) })
	for _, address := range open[:min(len(open), wire.MaxListeners)] {
		addresses = append(addresses, address.String())
	}
	return addresses
}
