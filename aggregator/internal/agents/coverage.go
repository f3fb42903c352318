package agents

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// SetCoverage notes how a node's last gasp would come.
func (s *Sessions) SetCoverage(node string, coverage *epitaphv1.Coverage) {
	s.with(node, func(a *agent) { a.coverage = coverage })
}

// Covered counts the streams whose coverage has a state, or a risk.
func (s *Sessions) Covered(word string) int {
	return s.count(func(a *agent) bool {
		return a.coverage.GetState() == word || slices.Contains(a.coverage.GetRisks(), word)
	})
}

var channelMetric = prometheus.NewDesc("epitaph_last_gasp_nodes",
	"Nodes, by the state of each channel and the reason for it.", []string{"channel", "state", "reason"}, nil)

// Describe implements prometheus.Collector.
func (s *Sessions) Describe(to chan<- *prometheus.Desc) { to <- channelMetric }

// Collect implements prometheus.Collector. Only words that this release knows become labels.
func (s *Sessions) Collect(to chan<- prometheus.Metric) {
	type labels struct {
		channel string
		reason  wire.Reason
	}
	counts := map[labels]int{{channel: wire.Netconsole}: 0, {channel: wire.EBPF}: 0}
	s.mu.Lock()
	for _, a := range s.nodes {
		for _, c := range a.coverage.GetChannels() {
			l := labels{c.GetName(), wire.Reason(c.GetReason())}
			if a.session != nil && (l.channel == wire.Netconsole || l.channel == wire.EBPF) && l.reason.State() != "" {
				counts[l]++
			}
		}
	}
	s.mu.Unlock()
	for l, count := range counts {
		to <- prometheus.MustNewConstMetric(channelMetric, prometheus.GaugeValue, float64(count),
			l.channel, l.reason.State(), cmp.Or(string(l.reason), "none"))
	}
}
