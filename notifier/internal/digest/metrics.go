package digest

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// The results of a try.
const resultSent, resultFailed, resultRejected = "sent", "failed", "rejected"

// Metrics are those of one receiver.
type Metrics struct {
	messages           *prometheus.CounterVec
	retrying           *prometheus.GaugeVec
	summedUp           prometheus.Counter
	waiting, connected prometheus.Gauge
}

// NewMetrics registers them.
func NewMetrics(registry prometheus.Registerer) Metrics {
	with := promauto.With(registry)
	return Metrics{
		messages: with.NewCounterVec(prometheus.CounterOpts{
			Name: "epitaph_notifier_messages_total", Help: "Tries at sending a message.",
		}, []string{"replica", "result"}),
		retrying: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "epitaph_notifier_retrying", Help: "Messages whose last try failed, and that will be tried again.",
		}, []string{"replica"}),
		summedUp: with.NewCounter(prometheus.CounterOpts{
			Name: "epitaph_notifier_summed_up_total", Help: "Deaths and warnings that went into a summary, and not into their owner's message.",
		}),
		waiting: with.NewGauge(prometheus.GaugeOpts{
			Name: "epitaph_notifier_waiting", Help: "Deaths and warnings that have been read, and wait for their message.",
		}),
		connected: with.NewGauge(prometheus.GaugeOpts{Name: "epitaph_notifier_connected", Help: "Whether it has a stream."}),
	}
}
