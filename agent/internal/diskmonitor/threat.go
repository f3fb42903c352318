package diskmonitor

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	threatWithin = 2 * time.Minute
	rateWindow   = 15 * time.Second
)

// Threats returns the filesystems that the kubelet is about to evict for.
func (m *Monitor) Threats() (threats []*epitaphv1.Threat) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, fs := range m.filesystems {
		for i := range fs.gauges {
			g := &fs.gauges[i]
			imminent := g.SecondsLeft != nil && *g.SecondsLeft <= int64(threatWithin.Seconds())
			if imminent && len(threats) < wire.MaxThreats {
				threats = append(threats, g.threat(fs, m.pods, m.measured))
			}
		}
	}
	return threats
}

func growthOf(series *growth.Series, now time.Time) *epitaphv1.Growth {
	return &epitaphv1.Growth{Amount: series.Rise(now.Add(-growthWindow)).Amount, PerSecond: growthRate(series, rateWindow, now)}
}

// growthRate is the growth per second, and never negative.
func growthRate(series *growth.Series, over time.Duration, now time.Time) int64 {
	return max(series.At(now)-series.At(now.Add(-over)), 0) / int64(over.Seconds())
}

// threat also names the pod that has grown the most beyond its request, if there is one.
func (g *gauge) threat(fs *filesystem, pods []pod, now time.Time) *epitaphv1.Threat {
	t := &epitaphv1.Threat{
		Filesystem: fs.Name,
		Resource:   g.Resource,
		Capacity:   g.Capacity,
		Room:       g.Available - g.Threshold,
		TimeLeft:   durationpb.New(time.Duration(*g.SecondsLeft) * time.Second),
		Growth:     growthOf(&g.Node, now),
	}
	var most int64
	for _, p := range pods {
		here := p.folders.on(fs.Device)
		named, deleted := here.sum()
		held := named.Plus(deleted)
		if p.Finished || held.Bytes <= p.DiskRequest || slices.ContainsFunc(here, isCounting) {
			continue
		}
		own := growthOf(g.Pod(p.UID), now)
		holding := &epitaphv1.Holding{Held: amount(held, g.Resource)}
		if g.Resource == wire.Disk {
			holding.Request = p.DiskRequest
		}
		took := min(own.GetAmount(), holding.GetHeld()-holding.GetRequest())
		if took > most {
			here.describe(g.Resource, holding)
			most = took
			t.PodUid = p.UID
			t.PodGrowth = own
			t.PodHolding = holding
		}
	}
	return t
}
