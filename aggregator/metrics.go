package main

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/panics"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/wire"
)

type metrics struct {
	registry                                                        *prometheus.Registry
	verdicts, panics, datagrams, dropped, refused, warnings, deaths *prometheus.CounterVec
	gaps, remedies, requests                                        *prometheus.CounterVec
	overBudget, kernelReports, refusedConnections                   prometheus.Counter
	verdictLatency, panicLatency                                    prometheus.Histogram
	silent                                                          prometheus.Gauge
	terminations                                                    *podrecords.Terminations
}

func newMetrics() metrics {
	registry := program.NewRegistry()
	factory := promauto.With(registry)
	plain := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counter := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values { // a series that begins at 1 hides its first increase
			vector.WithLabelValues(value)
		}
		return vector
	}
	histogram := func(name, help string, buckets ...float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	m := metrics{
		registry: registry, terminations: &podrecords.Terminations{},
		overBudget:         plain("epitaph_panics_over_budget_total", "Panicked nodes that were left alone because the budget was spent."),
		kernelReports:      plain("epitaph_kernel_reports_total", "Reports of trouble that a kernel survived."),
		refusedConnections: plain("epitaph_connections_refused_total", "Connections that were beyond their port's bounds."),
		silent:             factory.NewGauge(prometheus.GaugeOpts{Name: "epitaph_nodes_silent", Help: "Nodes that have lately lost their stream and missed a renewal of their Lease."}),
		verdictLatency:     histogram("epitaph_verdict_latency_seconds", "From the last evidence of a pod's end to its stored verdict.", .025, .1, .25, .5, 1, 2.5, 10, 60),
		panicLatency:       histogram("epitaph_panic_latency_seconds", "From a last gasp to the Node's deletion or its taint.", 3, 4, 6, 10, 17, 25, 60),

		deaths:    counter("epitaph_node_verdicts_total", "Verdicts on nodes.", "code", "NodeKernelPanic", "NodeRebooted", "NodeLost", "Unknown"),
		verdicts:  counter("epitaph_pod_verdicts_total", "Verdicts on pods and on container restarts.", "code"),
		refused:   counter("epitaph_pod_records_refused_total", "PodEpitaphs that the API server would not store.", "reason", "Forbidden", "NotFound", "Invalid"),
		warnings:  counter("epitaph_storage_warnings_total", "Warnings about a pod's limit or a node's filesystem.", "reason", announce.Reasons...),
		panics:    counter("epitaph_panics_total", "Panic lines, by what came of them.", "outcome", "Deleted", "Tainted", "Annotated", "Cancelled", "Dismissed"),
		datagrams: counter("epitaph_netconsole_datagrams_total", "Datagrams from netconsole, and frames from eBPF.", "result"),
		dropped:   counter("epitaph_agent_messages_dropped_total", "Messages from agents that were not used.", "reason", "malformed", "foreign", "overflow"),
		gaps:      counter("epitaph_watch_gaps_total", "Gaps that watchers were told of.", "reason", "expired", "restarted"),
		remedies:  factory.NewCounterVec(prometheus.CounterOpts{Name: "epitaph_remedies_total", Help: "Tries at evicting a pod."}, []string{"cause", "outcome"}),
		requests:  factory.NewCounterVec(prometheus.CounterOpts{Name: "epitaph_api_requests_total", Help: "Answers from the API server."}, []string{"lane", "method", "code"}),
	}
	registry.MustRegister(m.terminations)
	for _, cause := range remedy.Causes {
		for _, outcome := range remedy.Outcomes {
			m.remedies.WithLabelValues(cause, outcome)
		}
	}
	return m
}

func (m metrics) follow(p *parts, budget *panics.Budget, port *lastgasp.Port) {
	m.registry.MustRegister(p.sessions)
	factory := promauto.With(m.registry)
	gauge := func(name, help string, labels prometheus.Labels, value func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(value()) })
	}
	gauge("epitaph_leader", "Whether this replica leads.", nil, func() int { return map[bool]int{true: 1}[p.election.leads()] })
	gauge("epitaph_nodes", "Nodes in the cluster.", nil, p.cache.NodeCount)
	gauge("epitaph_agents_connected", "Agents that have a stream.", nil, p.sessions.Connected)
	gauge("epitaph_watchers", "Streams of the Watch.", nil, p.watchers.Watchers)
	gauge("epitaph_pods_waiting", "Pods that are due to be looked at.", nil, p.judge.Waiting)
	gauge("epitaph_netconsole_nodes_armed", "Nodes whose agent has registered a netconsole key.", nil, p.senders.Armed)
	gauge("epitaph_panic_budget_left", "On how many more nodes the leader may act now.", nil, budget.Left)
	for _, state := range []string{wire.Proven, wire.Unproven, wire.Unsupported} {
		gauge("epitaph_netconsole_nodes", "Nodes, by whether their panic would be heard.", prometheus.Labels{"coverage": state}, func() int { return p.sessions.Covered(state) })
	}
	for _, risk := range []string{wire.RiskKdump, wire.RiskKernel} {
		gauge("epitaph_netconsole_nodes_at_risk", "Nodes whose last gasp may be swallowed.", prometheus.Labels{"risk": risk}, func() int { return p.sessions.Covered(risk) })
	}
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "epitaph_netconsole_datagrams_dropped_total", Help: "Datagrams that the sockets had no room for."},
		func() float64 { return float64(port.Dropped()) })
}
