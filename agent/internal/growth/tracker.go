// Package growth records how a node's and its pods' use of a resource changes over time, so that it can say which pods
// grew when the node runs short.
package growth

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// peaksFor is how long an evicted pod stays in the Pressure, to explain the evictions that follow.
	peaksFor = 10 * time.Minute
	// lingerFor is how long the Pressure outlasts the shortage, since the kubelet acts on older figures.
	lingerFor = time.Minute
	// maxDescribed is how many pods have their places and files named.
	maxDescribed = 8
)

// Use is one pod's part of a Sample.
type Use struct {
	Held, Request int64
	Started       time.Time
	// Counting says that Held is still being counted, so its rise is not growth.
	Counting bool
	// Describe, if set, fills in where the pod holds it.
	Describe func(*epitaphv1.Holding)
}

// Sample is one measurement of a resource.
type Sample struct {
	Used    int64
	Short   bool           // an eviction threshold is met
	Partial bool           // some of the pods' use is not in Pods
	Pods    map[string]Use // by UID
}

type peak struct {
	at       time.Time
	holding  *epitaphv1.Holding
	describe func(*epitaphv1.Holding)
}

// Tracker follows one resource. It holds a series for each pod of the last Sample.
type Tracker struct {
	Resource string
	// Node is the use by pods and everything else together.
	Node Series

	began, sampled, lastShort time.Time
	pods                      map[string]*Series
	node                      peak
	peaks                     map[string]peak
	pressure                  *epitaphv1.Pressure
}

// Pod returns a pod's series, which is empty for a pod that it does not know.
func (t *Tracker) Pod(uid string) *Series {
	if series := t.pods[uid]; series != nil {
		return series
	}
	return &Series{}
}

// Pressure is nil unless the resource is short, or just was. The caller must not modify it.
func (t *Tracker) Pressure() *epitaphv1.Pressure { return t.pressure }

// Add takes a sample.
func (t *Tracker) Add(now time.Time, s Sample) {
	if t.began.IsZero() {
		t.began = now
	}
	t.Node.Add(now, s.Used)
	pods := make(map[string]*Series, len(s.Pods))
	for uid, use := range s.Pods {
		series := t.pods[uid]
		if series == nil {
			series = &Series{}
			if use.Started.After(t.began) { // the pod is newer than the tracker, so all that it holds is growth
				start := slices.MinFunc([]time.Time{use.Started, t.sampled}, time.Time.Compare)
				series.Add(start, 0)
			}
		}
		pods[uid] = series
		if !use.Counting {
			series.Add(now, use.Held)
		}
	}
	t.pods = pods
	switch {
	case s.Short:
		wasShort := !t.lastShort.IsZero() && t.lastShort.Equal(t.sampled)
		if !wasShort {
			t.node = peak{}
			t.peaks = map[string]peak{}
		}
		t.lastShort = now
		t.takePeaks(now, s)
		t.pressure = t.report(s.Partial)
	case now.Sub(t.lastShort) >= lingerFor:
		t.pressure, t.peaks = nil, nil
	}
	t.sampled = now
}

func (t *Tracker) takePeaks(now time.Time, s Sample) {
	old := func(p peak) bool { return now.Sub(p.at) >= peaksFor }
	rise := t.Node.Rise(time.Time{})
	if old(t.node) || s.Used >= t.node.holding.GetHeld() {
		t.node = peak{at: now, holding: &epitaphv1.Holding{Held: s.Used, Grew: rise.Amount}}
	}
	maps.DeleteFunc(t.peaks, func(_ string, p peak) bool { return old(p) })
	for uid, use := range s.Pods {
		if use.Held >= t.peaks[uid].holding.GetHeld() {
			own := t.pods[uid].Rise(rise.From)
			holding := &epitaphv1.Holding{
				Held:    use.Held,
				Request: use.Request,
				Grew:    own.Amount,
				Over:    durationpb.New(own.Over.Round(time.Second)),
			}
			t.peaks[uid] = peak{now, holding, use.Describe}
		}
	}
	if len(t.peaks) > wire.MaxPressurePods {
		for _, uid := range t.largest((*epitaphv1.Holding).GetHeld)[wire.MaxPressurePods:] {
			delete(t.peaks, uid)
		}
	}
}

func (t *Tracker) largest(by func(*epitaphv1.Holding) int64) []string {
	return slices.SortedFunc(maps.Keys(t.peaks), func(a, b string) int {
		x, y := t.peaks[a].holding, t.peaks[b].holding
		return cmp.Or(cmp.Compare(by(y), by(x)), cmp.Compare(y.GetHeld(), x.GetHeld()), cmp.Compare(a, b))
	})
}

func (t *Tracker) report(partial bool) *epitaphv1.Pressure {
	pressure := &epitaphv1.Pressure{
		Resource: t.Resource,
		Used:     t.node.holding.GetHeld(),
		Grew:     t.node.holding.GetGrew(),
		Partial:  partial,
		Pods:     map[string]*epitaphv1.Holding{},
	}
	for i, uid := range t.largest((*epitaphv1.Holding).GetGrew) {
		p := t.peaks[uid]
		if p.describe != nil && i < maxDescribed { // only in its first report, before anyone else can read it
			p.describe(p.holding)
		}
		p.describe = nil
		t.peaks[uid] = p
		pressure.Pods[uid] = p.holding
	}
	return pressure
}
