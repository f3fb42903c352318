package limits

import (
	"cmp"
	"slices"
	"time"

	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// lostWithin is how long a program may take to notice a lost peer, and to give up.
const lostWithin = 30 * time.Second

// LostPeers returns those that a container lost shortly before its exit.
func (w *Watcher) LostPeers(exit bpf.Exit) []*epitaphv1.LostPeer {
	programs := w.programs.Load()
	if programs == nil {
		return nil
	}
	return choosePeers(programs.LostPeers(exit.CgroupID), exit.Time)
}

// choosePeers keeps the first and the last that broke, since a server's clients come and go, and the last that fell silent.
func choosePeers(all []bpf.LostPeer, exit time.Duration) (chosen []*epitaphv1.LostPeer) {
	const each = wire.MaxLostPeers / 3
	lastHeard := func(peer bpf.LostPeer) time.Duration { return peer.Time - peer.Silent }
	slices.SortFunc(all, func(a, b bpf.LostPeer) int { return cmp.Compare(lastHeard(a), lastHeard(b)) })
	var broken, silent []bpf.LostPeer
	for _, peer := range all {
		switch {
		case peer.Address.IsLoopback() || exit-peer.Time > lostWithin || lastHeard(peer) > exit:
		case peer.Silent > 0:
			silent = append(silent, peer)
		default:
			broken = append(broken, peer)
		}
	}
	if len(broken) > 2*each {
		broken = slices.Delete(broken, each, len(broken)-each)
	}
	for _, peer := range slices.Concat(silent[max(len(silent)-each, 0):], broken) {
		chosen = append(chosen, &epitaphv1.LostPeer{
			Address: peer.Address.String(), MillisecondsBefore: (exit - lastHeard(peer)).Milliseconds(),
			Outgoing: peer.Outgoing, Silent: peer.Silent > 0,
		})
	}
	return chosen
}
