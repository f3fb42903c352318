package incidents

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// clockSlack allows for what is left of two nodes' clocks' difference, once their heartbeats have corrected it.
	clockSlack = 250 * time.Millisecond
	// closesEarly is how long before its own exit a program may close its connections.
	closesEarly = 10 * time.Second
	// missedWithin is how long after a pod's end a loss at its address is still that pod's.
	missedWithin = 30 * time.Second
	// nodeSlack is how far the time of a node's death may be before the truth: it can be that of its last Lease.
	nodeSlack = 15 * time.Second
)

// link ties a death anew. Losses that contradict each other could change the ties for ever, so in the end such a death has none.
func (n *namespace) link(d *entry) {
	const maxChanges = 2 * wire.MaxLostPeers
	peer, loss := n.explanation(d)
	if peer != d.lost || loss.Age != d.loss.Age || loss.Address != d.loss.Address {
		d.changes++
	}
	if d.changes > maxChanges {
		peer = nil
	}
	d.lost, d.loss = peer, loss
}

// explanation finds the earliest loss that a death in the pod's own group explains, or else that of a pod which it had called.
func (n *namespace) explanation(d *entry) (*entry, evidence.Loss) {
	for _, ownGroup := range []bool{true, false} {
		for _, loss := range d.Losses {
			for _, peer := range n.byAddress[loss.Address] {
				related := peer.Group == d.Group
				if !ownGroup {
					related = !related && loss.Outgoing && !peer.HostNetwork // a node's address may be anybody's
				}
				if related && explains(peer, d, loss) {
					return peer, loss
				}
			}
		}
	}
	return nil, evidence.Loss{}
}

// follows reports whether it has lost a pod of its own group.
func (e *entry) follows() bool { return e.lost != nil && e.lost.Group == e.Group }

// first is the death that it follows in the end, or itself. It is nil where the way there leads through the other one.
func (e *entry) first(other *entry) *entry {
	for e != other && e.follows() {
		e = e.lost
	}
	if e == other {
		return nil
	}
	return e
}

// began is, for a follower, when it lost its peer.
func (e *entry) began() time.Time {
	if !e.follows() {
		return e.Began
	}
	if e.loss.Silent {
		return evidence.Later(e.loss.At, e.lost.Began)
	}
	return e.loss.At
}

// explains reports whether a peer's death is why another pod lost a connection to its address.
func explains(peer, d *entry, loss evidence.Loss) bool {
	first := peer.first(d)
	switch {
	case first == nil || peer.withdrawn || peer.UID == d.UID:
		return false
	case !d.Started.Before(first.Began): // a later attempt, which may have the same addresses
		return false
	case loss.Silent: // any other death closes its connections
		return peer.WithNode && loss.At.Before(peer.Began.Add(nodeSlack)) && peer.Began.Add(time.Second).Before(d.Over)
	case !peer.Over.IsZero() && loss.At.After(peer.Over.Add(missedWithin)):
		return false
	case peer.follows() && (loss.At.Add(clockSlack).Before(peer.began()) || lostBefore(peer, d, peer.began())):
		return false
	}
	lead := clockSlack
	if first.ByItself {
		lead = closesEarly
	}
	return !loss.At.Add(lead).Before(first.Began) && !lostBefore(first, d, loss.At.Add(clockSlack))
}

// lostBefore reports whether one pod had lost the other before that time. Where each lost the other, the earlier loss decides.
func lostBefore(e, other *entry, at time.Time) bool {
	return slices.ContainsFunc(e.Losses, func(loss evidence.Loss) bool {
		return !loss.Silent && loss.At.Before(at) && slices.Contains(other.Addresses, loss.Address)
	})
}

// tie is nil for a death that no other explains.
func (e *entry) tie() *evidence.Tie {
	switch {
	case e.lost == nil:
		return nil
	case !e.follows():
		return &evidence.Tie{Loss: e.loss, Lost: e.lost.Peer, First: e.lost.Peer, OtherGroup: true}
	}
	return &evidence.Tie{Loss: e.loss, Lost: e.lost.Peer, First: e.first(nil).Peer, Began: e.began()}
}
