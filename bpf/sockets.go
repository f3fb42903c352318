package bpf

import (
	"iter"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// FailedConnection is a container's last failure with one port of a peer, where none has succeeded since. Its time is on
// CLOCK_MONOTONIC. The error EPIPE stands for a peer that closed it without an answer just before.
type FailedConnection struct {
	Peer  netip.AddrPort
	Error syscall.Errno
	Time  time.Duration
}

// FailedConnections returns a container's, in no order.
func (l *Limits) FailedConnections(cgroupID uint64) (failures []FailedConnection) {
	for peer, note := range l.portNotes("failed_connections", cgroupID) {
		failures = append(failures, FailedConnection{peer, syscall.Errno(note.Error), time.Duration(note.TimeNs)})
	}
	return failures
}

// LostPeer is an address with which a container's connection broke, at a time on CLOCK_MONOTONIC.
type LostPeer struct {
	Address  netip.Addr
	Time     time.Duration
	Outgoing bool
	// Silent is set where the container itself closed the connection, so long after the peer had last sent data.
	Silent time.Duration
}

// LostPeers returns a container's, in no order.
func (l *Limits) LostPeers(cgroupID uint64) (peers []LostPeer) {
	var tick unix.Timespec
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &tick) // every kernel has that clock
	var key limitsPeerKey
	var note limitsPeerNote
	for entries := l.loaded.Maps["lost_peers"].Iterate(); entries.Next(&key, &note); {
		if note.CgroupId == cgroupID {
			peers = append(peers, LostPeer{
				Address: netip.AddrFrom16(key.Address.Bytes).Unmap(), Time: time.Duration(note.TimeNs),
				Outgoing: note.Outgoing != 0, Silent: time.Duration(int64(note.SilentTicks) * tick.Nano()),
			})
		}
	}
	return peers
}

// Listeners returns the TCP ports that a container has had open at any time since one on CLOCK_MONOTONIC, in no order.
func (l *Limits) Listeners(cgroupID uint64, since time.Duration) (open []netip.AddrPort) {
	for address, note := range l.portNotes("listeners", cgroupID) {
		if note.Listeners > 0 || time.Duration(note.TimeNs) >= since {
			open = append(open, address)
		}
	}
	return open
}

// portNotes may miss some of a map that changes meanwhile.
func (l *Limits) portNotes(name string, cgroupID uint64) iter.Seq2[netip.AddrPort, limitsPortNote] {
	return func(yield func(netip.AddrPort, limitsPortNote) bool) {
		var key limitsPortKey
		var note limitsPortNote
		for entries := l.loaded.Maps[name].Iterate(); entries.Next(&key, &note); {
			address := netip.AddrFrom16(note.Address.Bytes).Unmap()
			if note.CgroupId == cgroupID && !yield(netip.AddrPortFrom(address, uint16(key.Port)), note) {
				return
			}
		}
	}
}
