package diskmonitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/internal/wire"
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("epitaph_agent_"+name, help, labels, nil)
}

var (
	spaceMetric   = newDesc("filesystem_bytes", "A filesystem's space, by whose it is.", "filesystem", "owner")
	warningMetric = newDesc("filesystem_warning", "Whether a filesystem has a warning.", "filesystem", "resource", "cause")
	leftMetric    = newDesc("filesystem_time_to_eviction_seconds",
		"The time until the kubelet's threshold, where that is near.", "filesystem", "resource")
	headroomMetrics = map[string]*prometheus.Desc{
		wire.Disk:   newDesc("filesystem_headroom_bytes", "The space that is available above the kubelet's threshold.", "filesystem"),
		wire.Inodes: newDesc("filesystem_headroom_inodes", "The inodes that are free above the kubelet's threshold.", "filesystem"),
	}
	foldersMetric = newDesc("disk_folders", "Measured folders, by method.", "method")
	auditsMetric  = newDesc("disk_audits_total", "Walks that checked a figure of eBPF.")
	driftMetric   = newDesc("disk_drift_total", "What those walks corrected, without its sign.", "unit")
)

// Describe implements prometheus.Collector.
func (m *Monitor) Describe(to chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{
		spaceMetric, warningMetric, leftMetric, headroomMetrics[wire.Disk], headroomMetrics[wire.Inodes],
		foldersMetric, auditsMetric, driftMetric,
	} {
		to <- metric
	}
}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(to chan<- prometheus.Metric) {
	gauge := func(metric *prometheus.Desc, value float64, labels ...string) {
		to <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
	}
	for _, fs := range m.filesystemReports() {
		byOwner := map[string]int64{
			"pods":         fs.Pods.Bytes,
			"deleted_open": fs.DeletedOpen.Bytes,
			"no_pod":       fs.NoPod.Bytes,
			"available":    fs.AvailableBytes,
		}
		for owner, bytes := range byOwner {
			gauge(spaceMetric, float64(bytes), fs.Name, owner)
		}
		for _, g := range fs.Gauges {
			number := map[bool]float64{true: 1}
			gauge(warningMetric, number[g.Level], fs.Name, g.Resource, wire.CauseLevel)
			gauge(warningMetric, number[g.Forecast], fs.Name, g.Resource, wire.CauseForecast)
			gauge(headroomMetrics[g.Resource], float64(g.Available-g.Threshold), fs.Name)
			if g.SecondsLeft != nil {
				gauge(leftMetric, float64(*g.SecondsLeft), fs.Name, g.Resource)
			}
		}
	}
	methods := map[string]float64{diskusage.MethodEBPF: 0, diskusage.MethodWalk: 0}
	for _, p := range m.podReports() {
		for _, f := range p.Folders {
			methods[f.Method]++
		}
	}
	for method, count := range methods {
		gauge(foldersMetric, count, method)
	}
	audits := m.Ledger.Report().Audits
	to <- prometheus.MustNewConstMetric(auditsMetric, prometheus.CounterValue, float64(audits.Count))
	to <- prometheus.MustNewConstMetric(driftMetric, prometheus.CounterValue, float64(audits.Drift.Bytes), "bytes")
	to <- prometheus.MustNewConstMetric(driftMetric, prometheus.CounterValue, float64(audits.Drift.Inodes), "inodes")
}
