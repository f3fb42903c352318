package ingest

import (
	"errors"
	"log/slog"
	"slices"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxCoverageBytes = 256

// register takes the target and the coverage each by itself. Either may be nil, and the old one then holds: an agent
// that has just restarted has yet to read its target.
func (s *Service) register(from *agents.Session, registration *epitaphv1.Registration) {
	coverage := registration.GetCoverage()
	target := registration.GetTarget()
	if proto.Size(coverage) > maxCoverageBytes {
		s.Dropped.WithLabelValues("malformed").Inc()
	} else if coverage != nil {
		s.Sessions.SetCoverage(from.Node, coverage)
	}
	if target == nil {
		if lacksNetconsole(coverage) {
			s.LastGasps.Unarmed(from.Node)
		}
		return
	}
	if err := s.LastGasps.Register(from.Node, from.BootID, target); err != nil {
		reason := "malformed"
		if errors.Is(err, lastgasp.ErrForeignAddress) {
			reason = "foreign"
		}
		s.Dropped.WithLabelValues(reason).Inc()
		slog.Debug("refused a netconsole target", "node", from.Node, "error", err)
	}
}

func lacksNetconsole(coverage *epitaphv1.Coverage) bool {
	return coverage.GetState() == wire.Unsupported || slices.ContainsFunc(coverage.GetChannels(), func(c *epitaphv1.Channel) bool {
		return c.GetName() == wire.Netconsole && (c.GetState() == wire.Unsupported || c.GetState() == wire.Off)
	})
}
