package announce

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// Namespaces and workloads come and go, so a series ends after a day without a death.
	seriesLife = 24 * time.Hour
	// A new series has no workload beyond the first two bounds. Beyond the third it has no namespace and no class either,
	// which leaves one for each code and fault.
	maxPerNamespace, maxWithWorkload, maxSeries = 100, 5000, 10_000
)

var terminationsMetric = prometheus.NewDesc("epitaph_pod_terminations_total",
	"Abnormal ends and restarts.", []string{"code", "fault", "class", "pod_namespace", "workload_kind", "workload"}, nil)

// Terminations counts deaths. It is a Prometheus collector.
type Terminations struct {
	mu     sync.Mutex
	series map[seriesKey]seriesValue
	// perNamespace counts the series.
	perNamespace map[string]int
}

// seriesKey has no workload for a pod without an owner, whose name is used once.
type seriesKey struct {
	code                   api.ReasonCode
	fault                  api.Fault
	class, namespace       string
	workloadKind, workload string
}

type seriesValue struct {
	count float64
	last  time.Time
}

func (t *Terminations) add(key seriesKey, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.series == nil {
		t.series = map[seriesKey]seriesValue{}
		t.perNamespace = map[string]int{}
	}
	isNew := func() bool { return t.series[key].count == 0 }
	if isNew() && (t.perNamespace[key.namespace] >= maxPerNamespace || len(t.series) >= maxWithWorkload) {
		key.workloadKind, key.workload = "", ""
	}
	if isNew() && len(t.series) >= maxSeries {
		key = seriesKey{code: key.code, fault: key.fault}
	}
	if isNew() {
		t.perNamespace[key.namespace]++
	}
	t.series[key] = seriesValue{t.series[key].count + 1, now}
}

func (t *Terminations) current(now time.Time) map[seriesKey]seriesValue {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.series, func(_ seriesKey, s seriesValue) bool { return now.Sub(s.last) > seriesLife })
	clear(t.perNamespace)
	for key := range t.series {
		t.perNamespace[key.namespace]++
	}
	return maps.Clone(t.series)
}

// Describe implements prometheus.Collector.
func (t *Terminations) Describe(to chan<- *prometheus.Desc) { to <- terminationsMetric }

// Collect implements prometheus.Collector.
func (t *Terminations) Collect(to chan<- prometheus.Metric) {
	for key, s := range t.current(time.Now()) {
		to <- prometheus.MustNewConstMetric(terminationsMetric, prometheus.CounterValue, s.count,
			string(key.code), string(key.fault), key.class, key.namespace, key.workloadKind, key.workload)
	}
}
