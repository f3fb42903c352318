package diskmonitor

import (
	"cmp"
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
)

// A pod's History has a point for each HistoryStep of the last HistorySpan.
const (
	HistorySpan = 15 * time.Minute
	HistoryStep = 10 * time.Second
)

// Report is the state of the node's storage.
type Report struct {
	Filesystems []FilesystemReport `json:"filesystems"`
	Pods        []PodReport        `json:"pods"` // the largest first
	Audits      diskusage.Audits   `json:"audits"`
}

// FilesystemReport is the state of one filesystem.
type FilesystemReport struct {
	Space
	Gauges []GaugeReport `json:"gauges"`
}

// GaugeReport is the state of a filesystem's bytes or inodes.
type GaugeReport struct {
	Resource string `json:"resource"`
	Reading
	// These two say which warnings are raised.
	Level         bool        `json:"levelWarning"`
	Forecast      bool        `json:"forecastWarning"`
	EvictionOrder []Candidate `json:"evictionOrder"`
}

// PodReport is what one pod stores.
type PodReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid"`
	// Held is all that it takes from disks. Of that, the kubelet sees neither DeletedOpen nor stopped containers.
	Held        walk.Sum           `json:"held"`
	KubeletSees walk.Sum           `json:"kubeletSees"`
	DeletedOpen walk.Sum           `json:"deletedOpen"`
	InMemory    walk.Sum           `json:"inMemory"`
	Folders     []*diskusage.Usage `json:"folders"`
	Limits      []LimitReport      `json:"limits,omitempty"`
}

// LimitReport is how near a pod is to a limit: a volume's, a container's or, with neither, its own.
type LimitReport struct {
	Volume    string  `json:"volume,omitempty"`
	Container string  `json:"container,omitempty"`
	Share     float64 `json:"share"`
	Warning   bool    `json:"warning"`
}

// Report returns the present state.
func (m *Monitor) Report() Report {
	return Report{Filesystems: m.filesystemReports(), Pods: m.podReports(), Audits: m.Ledger.Report().Audits}
}

func (m *Monitor) filesystemReports() []FilesystemReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := []FilesystemReport{}
	for _, fs := range m.filesystems {
		one := FilesystemReport{Space: fs.Space}
		for i := range fs.gauges {
			g := &fs.gauges[i]
			if g.Capacity > 0 {
				one.Gauges = append(one.Gauges, GaugeReport{
					Resource:      g.Resource,
					Reading:       g.Reading,
					Level:         g.level.raised,
					Forecast:      g.soon.raised,
					EvictionOrder: evictionOrder(m.pods, fs, g.Resource),
				})
			}
		}
		all = append(all, one)
	}
	return all
}

func (m *Monitor) podReports() []PodReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := make([]PodReport, 0, len(m.pods))
	limits := map[string][]LimitReport{}
	for key, state := range m.limits.states {
		limits[key.pod] = append(limits[key.pod], LimitReport{key.volume, key.container, state.share, state.near.raised})
	}
	for _, p := range m.pods {
		one := PodReport{Namespace: p.Namespace, Name: p.Name, UID: p.UID, Folders: p.folders, Limits: limits[p.UID]}
		slices.SortFunc(one.Limits, func(a, b LimitReport) int { return cmp.Compare(b.Share, a.Share) })
		named, deleted := p.folders.where(onDisk).sum()
		one.Held = named.Plus(deleted)
		one.DeletedOpen = deleted
		one.KubeletSees, _ = p.charged().sum()
		named, deleted = p.folders.sum()
		one.InMemory = named.Plus(deleted).Minus(one.Held)
		all = append(all, one)
	}
	slices.SortStableFunc(all, func(a, b PodReport) int { return cmp.Compare(b.Held.Bytes, a.Held.Bytes) })
	return all
}

// History returns the bytes that a pod has held, the oldest first.
func (m *Monitor) History(uid string) []int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	points := make([]int64, HistorySpan/HistoryStep+1)
	start := time.Now().Add(-HistorySpan)
	for _, fs := range m.filesystems {
		series := fs.gauges[0].Pod(uid)
		for i := range points {
			points[i] += series.At(start.Add(time.Duration(i) * HistoryStep))
		}
	}
	return points
}
