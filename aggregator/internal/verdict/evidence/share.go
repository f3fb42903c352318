package evidence

import (
	"cmp"
	"maps"
	"slices"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Share is one pod's view of a Pressure.
type Share struct {
	Used, Grew int64
	Partial    bool
	Own        *epitaphv1.Holding
	// TopNeighbor is the other pod that took the most.
	TopNeighbor        Neighbor
	TopNeighborHolding *epitaphv1.Holding

	// total is what all pods and the node took together, and largest the most that any pod holds beyond its request.
	total, largest int64
}

// SharesOf returns each pod's Share, by its UID on the node. The neighbors have yet to be named.
func SharesOf(p *epitaphv1.Pressure) map[string]Share {
	common := Share{Used: p.GetUsed(), Grew: p.GetGrew(), Partial: p.GetPartial()}
	pods := p.GetPods()
	for _, holding := range pods {
		common.total += common.contribution(holding)
		common.largest = max(common.largest, excess(holding))
	}
	if common.ByGrowth() {
		common.total = max(common.total, common.Grew)
	} else {
		common.total = max(common.total, common.Used)
	}
	ranked := slices.SortedFunc(maps.Keys(pods), func(a, b string) int {
		return cmp.Or(cmp.Compare(common.contribution(pods[b]), common.contribution(pods[a])), cmp.Compare(a, b))
	})
	shares := make(map[string]Share, len(pods))
	for _, uid := range ranked {
		share := common
		if i := slices.IndexFunc(ranked, func(other string) bool { return other != uid }); i >= 0 {
			share.TopNeighbor.UID = ranked[i]
			share.TopNeighborHolding = pods[ranked[i]]
		}
		share.Own = pods[uid]
		shares[uid] = share
	}
	return shares
}

func excess(h *epitaphv1.Holding) int64 { return max(h.GetHeld()-h.GetRequest(), 0) }

// ByGrowth is false for a node that filled up too slowly to see, or before its agent started. Then what is held counts.
func (s Share) ByGrowth() bool { return s.Grew > s.Used/20 }

// contribution is a pod's part in the shortage. What it requested was its own to take.
func (s Share) contribution(h *epitaphv1.Holding) int64 {
	if s.ByGrowth() {
		return min(h.GetGrew(), excess(h))
	}
	return excess(h)
}

// Significant holds for an excess that a pod is to blame for. Nearly every pod is a little over a request of zero. So a
// pod is to blame only for a large excess, is cleared by a tiny one, and in between the fault is unknown.
func Significant(excess, total int64) bool { return excess >= total/5 }

// Negligible holds for one that clears it.
func Negligible(excess, total int64) bool { return excess <= total/50 }

func (s Share) toBlame(h *epitaphv1.Holding) bool {
	took := s.contribution(h)
	if s.Partial && took <= s.total/2 { // what was not measured may be more
		return false
	}
	return Significant(took, s.total) && !Negligible(took, s.Used)
}

// Blames says who took what the node ran short of.
func (s Share) Blames() api.Fault {
	own := s.contribution(s.Own)
	switch {
	case s.toBlame(s.Own) && own >= s.contribution(s.TopNeighborHolding)/2:
		return api.FaultWorkload
	case own > s.total/10 || own > s.Used/20:
		return api.FaultUnknown
	case s.toBlame(s.TopNeighborHolding):
		return api.FaultNeighbor
	case s.Partial || Significant(s.largest, s.Used) || s.contribution(s.TopNeighborHolding) > s.total/10:
		return api.FaultUnknown
	}
	return api.FaultNode
}

// Clears reports whether this pod took next to nothing, whoever took the rest.
func (s Share) Clears() bool { return !s.Partial && Negligible(excess(s.Own), s.Used) }
