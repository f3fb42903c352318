package ingest

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxCoverageBytes = 256

// register takes the key and the coverage each by itself. Either may be nil, and the old one then holds: an agent
// that has just restarted has yet to read its key.
func (s *Service) register(from *session, key *epitaphv1.NetconsoleKey, coverage *epitaphv1.Coverage) {
	if proto.Size(coverage) > maxCoverageBytes {
		s.Dropped.WithLabelValues("malformed").Inc()
	} else if coverage != nil {
		s.Sessions.with(from.node, func(a *agent) { a.coverage = coverage })
	}
	if key == nil {
		if lacksNetconsole(coverage) {
			s.LastGasps.Unarmed(from.node)
		}
		return
	}
	if err := s.LastGasps.Register(from.node, from.bootID, key); err != nil {
		reason := "malformed"
		if errors.Is(err, lastgasp.ErrForeignAddress) {
			reason = "foreign"
		}
		s.Dropped.WithLabelValues(reason).Inc()
		slog.Debug("refused a netconsole key", "node", from.node, "error", err)
	}
}

func lacksNetconsole(coverage *epitaphv1.Coverage) bool {
	return coverage.GetState() == wire.Unsupported || slices.ContainsFunc(coverage.GetChannels(), func(c *epitaphv1.Channel) bool {
		return c.GetName() == wire.Netconsole && (c.GetState() == wire.Unsupported || c.GetState() == wire.Off)
	})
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
