package cause

import (
	"regexp"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Why a kubelet evicts.
type (
	// Overrun is of one of the pod's own storage limits. Use is nil where the agent has no figures.
	Overrun struct {
		detail
		Limit    evidence.StorageLimit
		Quantity string
		Use      *epitaphv1.StorageUse
	}
	// Pressure is the node's. Shortage is nil where the agent has no figures.
	Pressure struct {
		detail
		Resource      string
		Shortage      *Shortage
		ImagesRemoved bool
	}
)

// Shortage says who took a resource that a node ran short of.
type Shortage struct {
	Resource string
	Blames   api.Fault
	Used     int64
	ByGrowth bool
	Own      *epitaphv1.Holding
	// These are set where a neighbor is to blame. Place is nil unless the neighbor may be named.
	Neighbor evidence.Culprit
	Taken    *epitaphv1.Holding
	Place    *epitaphv1.Place
}

// The kubelet's messages for its three kinds of storage limit.
var (
	emptyDirLimit  = regexp.MustCompile(`^Usage of EmptyDir volume "([^"]+)" exceeds the limit "([^"]+)"\.`)
	podLimit       = regexp.MustCompile(`^Pod ephemeral local storage usage exceeds the total limit of containers (\S+)\.(?: |$)`)
	containerLimit = regexp.MustCompile(`^Container (\S+) exceeded its local ephemeral storage limit "([^"]+)"\.`)
)

func overLimit(p *evidence.Pod, message string) *Cause {
	var overrun Overrun
	if m := emptyDirLimit.FindStringSubmatch(message); m != nil {
		overrun.Limit.Volume, overrun.Quantity = m[1], m[2]
	} else if m := podLimit.FindStringSubmatch(message); m != nil {
		overrun.Quantity = m[1]
	} else if m := containerLimit.FindStringSubmatch(message); m != nil {
		overrun.Limit.Container, overrun.Quantity = m[1], m[2]
	} else {
		return nil
	}
	overrun.Use = p.Overruns[overrun.Limit]
	return &Cause{Code: api.StorageLimitExceeded, Caller: kubelet, Detail: overrun, Container: text.Clean(overrun.Limit.Container, 63)}
}

var pressureCodes = map[string]api.ReasonCode{
	wire.Memory: api.MemoryPressureEviction,
	wire.Disk:   api.DiskPressureEviction,
	wire.Inodes: api.DiskPressureEviction,
	wire.PIDs:   api.PIDPressureEviction,
}

func underPressure(p *evidence.Pod, message string) *Cause {
	m := lowOn.FindStringSubmatch(message)
	if m == nil || pressureCodes[m[1]] == "" {
		return nil
	}
	c := &Cause{Code: pressureCodes[m[1]], Caller: kubelet}
	shortage := c.blameShortage(p, m[1])
	c.Tentative = shortage == nil
	c.Detail = Pressure{Resource: m[1], Shortage: shortage, ImagesRemoved: shortage != nil && c.Code == api.DiskPressureEviction && p.ImagesRemoved}
	return c
}

// blameShortage fills in whom the pod's share of a resource points to. It returns nil where the agent did not see the node run short.
func (c *Cause) blameShortage(p *evidence.Pod, resource string) *Shortage {
	share, measured := p.Shares[resource]
	if !measured {
		c.Blames = api.FaultUnknown
		return nil
	}
	c.Blames = share.Blames()
	c.Cleared = c.Blames == api.FaultUnknown && share.Clears()
	s := &Shortage{Resource: resource, Blames: c.Blames, Used: share.Used, ByGrowth: share.ByGrowth(), Own: share.Own}
	if c.Blames != api.FaultNeighbor {
		return s
	}
	s.Neighbor = p.Culprit(share.TopNeighbor)
	s.Taken = share.TopNeighborHolding
	if s.Neighbor.PodName != "" { // the names of its volumes are its own too
		s.Place = s.Taken.GetPlace()
	}
	c.Culprit = &s.Neighbor.Culprit
	return s
}
