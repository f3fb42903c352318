package diskmonitor

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// place is a volume, or a container's logs or layers. With only a pod, it is all that the pod has on disks.
type place struct{ pod, kind, name string }

// peaks has the most bytes that each place of a present pod has held.
type peaks map[place]int64

func (all peaks) update(pods []pod) {
	for _, p := range pods {
		var total int64
		for _, f := range p.folders {
			held := f.Held().Bytes
			at := place{p.UID, f.Kind, f.Name}
			if held > all[at] {
				all[at] = held
			}
			if onDisk(f) {
				total += held
			}
		}
		if at := (place{pod: p.UID}); total > all[at] {
			all[at] = total
		}
	}
}

// dropGone drops the pods that are gone.
func (all peaks) dropGone(pods []pod) {
	present := make(map[string]bool, len(pods))
	for _, p := range pods {
		present[p.UID] = true
	}
	for at := range all {
		if !present[at.pod] {
			delete(all, at)
		}
	}
}

// Uses returns the present state for `kubectl epitaph disk`, with the largest pod first. The eviction ranks are those of
// the gauge that is nearest to its threshold.
func (m *Monitor) Uses() (filesystems []*epitaphv1.FilesystemUse, pods []*epitaphv1.PodUse) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var order []Candidate
	nearest := math.Inf(1)
	for _, fs := range m.filesystems {
		for i := range fs.gauges {
			g := &fs.gauges[i]
			if g.Capacity == 0 {
				continue
			}
			use := &epitaphv1.FilesystemUse{
				Filesystem:  fs.Name,
				Resource:    g.Resource,
				Available:   g.Available,
				Capacity:    g.Capacity,
				Threshold:   g.Threshold,
				Warning:     g.cause() != "",
				OutsidePods: amount(fs.NoPod, g.Resource),
			}
			use.OutsidePodsPerSecond, use.PodsPerSecond = g.rates(m.pods, m.measured)
			room := float64(g.Available-g.Threshold) / float64(g.Capacity)
			if g.SecondsLeft != nil {
				use.TimeLeft = durationpb.New(time.Duration(*g.SecondsLeft) * time.Second)
				room-- // a gauge with a forecast comes before any without
			}
			filesystems = append(filesystems, use)
			if room < nearest && (fs.serves(NodeFS) || fs.serves(ImageFS)) {
				nearest = room
				order = evictionOrder(m.pods, fs, g.Resource)
			}
		}
	}
	limits := m.limits.nearest()
	for _, p := range m.pods {
		use := m.use(p)
		use.Limit = limits[p.UID]
		use.EvictionRank = uint32(slices.IndexFunc(order, func(c Candidate) bool { return c.UID == p.UID }) + 1)
		pods = append(pods, use)
	}
	slices.SortStableFunc(pods, func(a, b *epitaphv1.PodUse) int { return cmp.Compare(b.GetHeld(), a.GetHeld()) })
	return filesystems, pods
}

func (m *Monitor) use(p pod) *epitaphv1.PodUse {
	named, deleted := p.folders.where(onDisk).sum()
	use := &epitaphv1.PodUse{
		Pod:         &epitaphv1.PodRef{Uid: p.UID},
		Held:        named.Plus(deleted).Bytes,
		DeletedOpen: deleted.Bytes,
		Request:     p.DiskRequest,
		Peak:        m.peaks[place{pod: p.UID}],
	}
	for _, fs := range m.filesystems {
		use.PerSecond += growthRate(fs.gauges[0].Pod(p.UID), time.Minute, m.measured)
	}
	for at, held := range byPlace(p.UID, p.folders) {
		use.Places = append(use.Places, &epitaphv1.PlaceUse{
			Place: &epitaphv1.Place{Kind: at.kind, Name: at.name},
			Held:  held.Bytes,
			Peak:  max(m.peaks[at], held.Bytes),
		})
	}
	slices.SortFunc(use.Places, func(a, b *epitaphv1.PlaceUse) int {
		return cmp.Or(cmp.Compare(b.GetHeld(), a.GetHeld()), cmp.Compare(a.GetPlace().GetName(), b.GetPlace().GetName()))
	})
	return use
}

// byPlace adds up the layers of a container's last two runs.
func byPlace(uid string, all []*diskusage.Usage) map[place]walk.Sum {
	sums := map[place]walk.Sum{}
	for _, f := range all {
		at := place{uid, f.Kind, f.Name}
		sums[at] = sums[at].Plus(f.Held())
	}
	return sums
}
