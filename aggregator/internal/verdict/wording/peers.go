package wording

import (
	"cmp"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	"epitaph.dev/epitaph/internal/text"
)

const maxPeerReasonBytes = 400

func peer(p evidence.Peer) string {
	return "pod " + p.Name + when(p.Index != "", " (rank "+p.Index+")")
}

func follows(d fact.Follows, before string) words {
	lost := cmp.Or(when(d.Silent, "last heard from"), "lost its connection to")
	through := when(d.Through != "", "pod "+d.Through+", a follower of ")
	return says("It only followed: it %s %s%s, %s the end. That pod failed first: %s",
		lost, through, peer(d.First), before, text.Clean(d.First.Reason, maxPeerReasonBytes)).
		advises("Nothing in this pod. Start with the first failure: kubectl epitaph why %s", d.First.Name)
}

func dependency(d fact.Dependency, before string) words {
	return says("It lost its connection to pod %s, %s the end. That pod had died: %s", d.Peer.Name, before, text.Clean(d.Peer.Reason, maxPeerReasonBytes)).
		advises("Have the program wait for its peer, and connect again. See also: kubectl epitaph why %s", d.Peer.Name)
}
