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
	// The labels have a prefix because Prometheus sets "namespace", "pod" and "container" to the agent's own.
	bytesMetric = newDesc("pod_disk_bytes",
		"What a pod holds in one place, deleted files included.", "pod_namespace", "pod_name", "kind", "name")
	inodesMetric  = newDesc("pod_disk_inodes", "The inodes that it holds there.", "pod_namespace", "pod_name", "kind", "name")
	deletedMetric = newDesc("pod_deleted_open_bytes",
		"What a pod holds on disks in files that are deleted but open.", "pod_namespace", "pod_name")
	limitMetric = newDesc("storage_limit_ratio",
		"A pod's use against one of its limits.", "pod_namespace", "pod_name", "volume", "pod_container")
	foldersMetric = newDesc("disk_folders", "Measured folders, by method.", "method")
	auditsMetric  = newDesc("disk_audits_total", "Walks that checked a figure of eBPF.")
	driftMetric   = newDesc("disk_drift_total", "What those walks corrected, without its sign.", "unit")
)

// Describe implements prometheus.Collector.
func (m *Monitor) Describe(to chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{
		spaceMetric, warningMetric, leftMetric, headroomMetrics[wire.Disk], headroomMetrics[wire.Inodes],
		bytesMetric, inodesMetric, deletedMetric, limitMetric, foldersMetric, auditsMetric, driftMetric,
	} {
		to <- metric
	}
}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(to chan<- prometheus.Metric) {
	gauge := func(metric *prometheus.Desc, value float64, labels ...string) {
		to <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
	}
	report := m.Report()
	for _, fs := range report.Filesystems {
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
	for _, p := range report.Pods {
		for _, f := range p.Folders {
			methods[f.Method]++
		}
		if !m.PodMetrics {
			continue
		}
		gauge(deletedMetric, float64(p.DeletedOpen.Bytes), p.Namespace, p.Name)
		for at, held := range byPlace(p.UID, p.Folders) {
			gauge(bytesMetric, float64(held.Bytes), p.Namespace, p.Name, at.kind, at.name)
			gauge(inodesMetric, float64(held.Inodes), p.Namespace, p.Name, at.kind, at.name)
		}
		for _, l := range p.Limits {
			gauge(limitMetric, l.Share, p.Namespace, p.Name, l.Volume, l.Container)
		}
	}
	for method, count := range methods {
		gauge(foldersMetric, count, method)
	}
	to <- prometheus.MustNewConstMetric(auditsMetric, prometheus.CounterValue, float64(report.Audits.Count))
	to <- prometheus.MustNewConstMetric(driftMetric, prometheus.CounterValue, float64(report.Audits.Drift.Bytes), "bytes")
	to <- prometheus.MustNewConstMetric(driftMetric, prometheus.CounterValue, float64(report.Audits.Drift.Inodes), "inodes")
}
