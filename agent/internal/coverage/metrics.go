package coverage

import (
	"cmp"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	stateMetric = prometheus.NewDesc("epitaph_agent_netconsole_coverage",
		"1 for this node's coverage, by either channel.", []string{"coverage"}, nil)
	riskMetric = prometheus.NewDesc("epitaph_agent_netconsole_risk",
		"1 for each thing that may swallow this node's last gasp.", []string{"risk"}, nil)
	channelMetric = prometheus.NewDesc("epitaph_agent_last_gasp_channel",
		"1 for the state of each channel, and the reason for it.", []string{"channel", "state", "reason"}, nil)
)

// Metrics is a prometheus.Collector of the present coverage.
type Metrics func() Coverage

// Describe implements prometheus.Collector.
func (Metrics) Describe(to chan<- *prometheus.Desc) {
	to <- stateMetric
	to <- riskMetric
	to <- channelMetric
}

// Collect implements prometheus.Collector.
func (m Metrics) Collect(to chan<- prometheus.Metric) {
	c := m()
	to <- prometheus.MustNewConstMetric(stateMetric, prometheus.GaugeValue, 1, c.State)
	for _, risk := range c.Risks {
		to <- prometheus.MustNewConstMetric(riskMetric, prometheus.GaugeValue, 1, risk)
	}
	for _, channel := range c.Channels {
		reason := cmp.Or(string(channel.Reason), "none")
		to <- prometheus.MustNewConstMetric(channelMetric, prometheus.GaugeValue, 1, channel.Name, channel.State, reason)
	}
}
