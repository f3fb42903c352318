package diskmonitor

import (
	"slices"

	dto "github.com/prometheus/client_model/go"
)

// Gather implements prometheus.Gatherer, for each pod's series. A full node has a thousand of them, and a Collector's checks
// and copies would be a fifth of the idle agent's work.
func (m *Monitor) Gather() ([]*dto.MetricFamily, error) {
	if !m.PodMetrics {
		return nil, nil
	}
	bytes := newGauges("pod_disk_bytes", "What a pod holds in one place, deleted files included.")
	inodes := newGauges("pod_disk_inodes", "The inodes that it holds there.")
	deleted := newGauges("pod_deleted_open_bytes", "What a pod holds on disks in files that are deleted but open.")
	limits := newGauges("storage_limit_ratio", "A pod's use against one of its limits.")

	// Most pairs repeat, so each is made once.
	pairs := map[[2]string]*dto.LabelPair{}
	label := func(name, value string) *dto.LabelPair {
		key := [2]string{name, value}
		if pairs[key] == nil {
			pairs[key] = &dto.LabelPair{Name: new(name), Value: new(value)}
		}
		return pairs[key]
	}
	named := map[[2]string]bool{}
	for _, p := range m.podReports() {
		if named[[2]string{p.Namespace, p.Name}] { // no series may come twice
			continue
		}
		named[[2]string{p.Namespace, p.Name}] = true
		// These have a prefix because Prometheus sets "namespace", "pod" and "container" to the agent's own.
		name, namespace := label("pod_name", p.Name), label("pod_namespace", p.Namespace)
		addGauge(deleted, float64(p.DeletedOpen.Bytes), name, namespace)
		for at, held := range byPlace(p.UID, p.Folders) {
			labels := []*dto.LabelPair{label("kind", at.kind), label("name", at.name), name, namespace}
			addGauge(bytes, float64(held.Bytes), labels...)
			addGauge(inodes, float64(held.Inodes), labels...)
		}
		for _, l := range p.Limits {
			addGauge(limits, l.Share, label("pod_container", l.Container), name, namespace, label("volume", l.Volume))
		}
	}
	isEmpty := func(family *dto.MetricFamily) bool { return len(family.GetMetric()) == 0 }
	return slices.DeleteFunc([]*dto.MetricFamily{deleted, bytes, inodes, limits}, isEmpty), nil
}

func newGauges(name, help string) *dto.MetricFamily {
	return &dto.MetricFamily{Name: new("epitaph_agent_" + name), Help: &help, Type: dto.MetricType_GAUGE.Enum()}
}

// addGauge takes the labels in the order of their names.
func addGauge(to *dto.MetricFamily, value float64, labels ...*dto.LabelPair) {
	to.Metric = append(to.Metric, &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: &value}})
}
