package announce

import (
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// Namespaces come and go, so a series ends after a day without a death. Beyond maxSeries, new ones have no namespace.
	seriesLife = 24 * time.Hour
	maxSeries  = 10_000
)

var terminationsMetric = prometheus.NewDesc("epitaph_pod_terminations_total",
	"Abnormal ends and restarts.", []string{"code", "pod_namespace"}, nil)

// Terminations counts deaths by code and namespace. It is a Prometheus collector.
type Terminations struct {
	mu     sync.Mutex
	series map[seriesKey]seriesValue
}

type seriesKey struct {
	code      api.ReasonCode
	namespace string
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
	}
	if _, known := t.series[key]; !known && len(t.series) >= maxSeries {
		key.namespace = ""
	}
	t.series[key] = seriesValue{t.series[key].count + 1, now}
}

func (t *Terminations) current(now time.Time) map[seriesKey]seriesValue {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.series, func(_ seriesKey, s seriesValue) bool { return now.Sub(s.last) > seriesLife })
	return maps.Clone(t.series)
}

// Describe implements prometheus.Collector.
func (t *Terminations) Describe(to chan<- *prometheus.Desc) { to <- terminationsMetric }

// Collect implements prometheus.Collector.
func (t *Terminations) Collect(to chan<- prometheus.Metric) {
	for key, s := range t.current(time.Now()) {
		to <- prometheus.MustNewConstMetric(terminationsMetric, prometheus.CounterValue, s.count, string(key.code), key.namespace)
	}
}
