package app

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/internal/wire"
)

type metrics struct {
	announced                                                  announce.Counters
	panics, datagrams, dropped, refusedRecords, gaps, requests *prometheus.CounterVec
	droppedEvents, lostRecords                                 *prometheus.CounterVec
	overBudget                                                 prometheus.Counter
	verdictLatency, panicLatency                               prometheus.Histogram
	silentNodes, stuckPanics, paused                           prometheus.Gauge
}

type metricFactory struct{ promauto.Factory }

func (f metricFactory) counter(name, help string) prometheus.Counter {
	return f.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
}

func (f metricFactory) vector(name, help string, labels ...string) *prometheus.CounterVec {
	return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}

// counters starts the series of each value at zero, because one that begins at 1 hides its first increase.
func (f metricFactory) counters(name, help, label string, values ...string) *prometheus.CounterVec {
	vector := f.vector(name, help, label)
	for _, value := range values {
		vector.WithLabelValues(value)
	}
	return vector
}

func (f metricFactory) histogram(name, help string, buckets ...float64) prometheus.Histogram {
	return f.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
}

func (f metricFactory) gauge(name, help string, labels prometheus.Labels, value func() int) {
	f.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(value()) })
}

func (f metricFactory) flag(name, help string, holds func() bool) {
	f.gauge(name, help, nil, func() int {
		if holds() {
			return 1
		}
		return 0
	})
}

func newMetrics(registry prometheus.Registerer) metrics {
	f := metricFactory{promauto.With(registry)}
	return metrics{
		announced: newAnnounceCounters(registry),
		panics: f.counters("epitaph_panics_total", "Panic lines, by what came of them.",
			"outcome", "Deleted", "Tainted", "Annotated", "Cancelled", "Dismissed"),
		datagrams: f.vector("epitaph_netconsole_datagrams_total", "Datagrams from netconsole, and frames from eBPF.", "result"),
		dropped: f.counters("epitaph_agent_messages_dropped_total", "Messages from agents that were not used.",
			"reason", "malformed", "foreign", "overflow"),
		lostRecords: f.counters("epitaph_pod_records_lost_total", "PodEpitaphs that were refused, or trimmed before their time.",
			"cause", podrecords.LossCauses...),
		refusedRecords: f.counters("epitaph_pod_records_refused_total", "PodEpitaphs that the API server would not store.",
			"reason", "Forbidden", "NotFound", "Invalid"),
		gaps:       f.counters("epitaph_watch_gaps_total", "Gaps that watchers were told of.", "reason", "expired", "restarted"),
		requests:   f.vector("epitaph_api_requests_total", "Answers from the API server.", "lane", "method", "code"),
		overBudget: f.counter("epitaph_panics_over_budget_total", "Panicked nodes that were left alone because the budget was spent."),
		verdictLatency: f.histogram("epitaph_verdict_latency_seconds", "From the last evidence of a pod's end to its stored verdict.",
			.025, .1, .25, .5, 1, 2.5, 10, 60),
		panicLatency: f.histogram("epitaph_panic_latency_seconds", "From a last gasp to the Node's deletion or its taint.",
			3, 4, 6, 10, 17, 25, 60),
		droppedEvents: f.counters("epitaph_events_dropped_total", "Kubernetes Events that were not stored.", "cause", announce.DropCauses...),
		paused:        f.NewGauge(prometheus.GaugeOpts{Name: "epitaph_paused", Help: "Whether all actions are paused, as the leader sees it."}),
		stuckPanics: f.NewGauge(prometheus.GaugeOpts{
			Name: "epitaph_panics_stuck", Help: "Panics whose sequence has kept failing for a minute.",
		}),
		silentNodes: f.NewGauge(prometheus.GaugeOpts{
			Name: "epitaph_nodes_silent", Help: "Nodes that have lately lost their stream and missed a renewal of their Lease.",
		}),
	}
}

func newAnnounceCounters(registry prometheus.Registerer) announce.Counters {
	f := metricFactory{promauto.With(registry)}
	c := announce.Counters{
		PodVerdicts: f.vector("epitaph_pod_verdicts_total", "Verdicts on pods and on container restarts.", "code"),
		NodeVerdicts: f.counters("epitaph_node_verdicts_total", "Verdicts on nodes.",
			"code", "NodeKernelPanic", "NodeRebooted", "NodeLost", "Unknown"),
		Terminations: &announce.Terminations{},
		Warnings: f.counters("epitaph_storage_warnings_total", "Warnings about a pod's limit or a node's filesystem.",
			"reason", announce.WarningReasons...),
		Remedies:      f.vector("epitaph_remedies_total", "Tries at evicting a pod.", "cause", "outcome"),
		Denials:       f.counters("epitaph_writes_denied_total", "Writes that the cluster's policies refused.", "kind", "pod", "node"),
		FullPods:      f.counter("epitaph_pods_without_room_total", "Verdicts that their pod's annotations had no room for."),
		KernelReports: f.counter("epitaph_kernel_reports_total", "Reports of trouble that a kernel survived."),
	}
	registry.MustRegister(c.Terminations)
	for _, cause := range remedy.Causes {
		for _, outcome := range remedy.Outcomes {
			c.Remedies.WithLabelValues(cause, outcome)
		}
	}
	return c
}

// addGauges adds the metrics that are read from the parts.
func (a *Aggregator) addGauges(watchers *auth.Slots) {
	a.env.Registry.MustRegister(a.sessions)
	f := metricFactory{promauto.With(a.env.Registry)}
	f.flag("epitaph_leader", "Whether this replica leads.", a.election.Leads)
	f.flag("epitaph_judging", "Whether this replica leads and has listed the pods, and so gives verdicts on them.", a.sessions.Leads)
	f.gauge("epitaph_pods_held", "Pods that are in trouble or have evidence, and so are held whole.", nil, a.cache.WholePods)
	f.gauge("epitaph_nodes", "Nodes in the cluster.", nil, a.cache.NodeCount)
	f.gauge("epitaph_agents_connected", "Agents that have a stream.", nil, a.sessions.Connected)
	f.gauge("epitaph_watchers", "Streams of the Watch.", nil, watchers.Taken)
	f.gauge("epitaph_pods_waiting", "Pods that are due to be looked at.", nil, a.pods.Waiting)
	f.gauge("epitaph_netconsole_nodes_armed", "Nodes whose agent has registered a netconsole target.", nil, a.lastGasps.Armed)
	f.gauge("epitaph_panic_budget_left", "On how many more nodes the leader may act now.", nil, a.fencer.BudgetLeft)
	for _, state := range []string{wire.Proven, wire.Unproven, wire.Unsupported} {
		f.gauge("epitaph_netconsole_nodes", "Nodes, by whether their panic would be heard.",
			prometheus.Labels{"coverage": state}, func() int { return a.sessions.Covered(state) })
	}
	for _, risk := range []string{wire.RiskKdump, wire.RiskKernel} {
		f.gauge("epitaph_netconsole_nodes_at_risk", "Nodes whose last gasp may be swallowed.",
			prometheus.Labels{"risk": risk}, func() int { return a.sessions.Covered(risk) })
	}
}
