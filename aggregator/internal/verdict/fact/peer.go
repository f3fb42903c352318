package fact

import (
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// The earlier deaths that a lost connection can lead to.
type (
	// Follows is the first failure in the pod's own group. Through is the follower between the two, if there is one.
	Follows struct {
		detail
		First   evidence.Peer
		Through string
		Silent  bool
	}
	// Dependency is another owner's pod.
	Dependency struct {
		detail
		Peer evidence.Peer
	}
)

func peerDeath(p *evidence.Pod, _ *cause.Cause) *Fact {
	tie := p.Tie
	if tie == nil {
		return nil
	}
	first := tie.First
	recorded := &epitaphv1.PeerDeath{
		PodName: first.Name, PodUid: string(first.UID), Index: first.Index, ReasonCode: string(first.Code), Fingerprint: first.Fingerprint,
	}
	if tie.OtherGroup {
		return &Fact{
			Detail: Dependency{Peer: first}, Strength: Fair, Age: tie.Loss.Age,
			Recorded: &epitaphv1.Facts{Dependency: recorded}, Basis: podstate.Basis{podstate.BasisPeer},
		}
	}
	if tie.Lost.UID != first.UID {
		recorded.Through = tie.Lost.Name
	}
	return &Fact{
		Detail: Follows{First: first, Through: recorded.GetThrough(), Silent: tie.Loss.Silent}, Strength: Strong, Age: tie.Loss.Age,
		Recorded: &epitaphv1.Facts{Follows: recorded}, Basis: podstate.Basis{podstate.BasisPeer, podstate.BasisFirstFailure},
	}
}
