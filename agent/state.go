package main

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/facts"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// state converts what the sources know into messages for the aggregator.
type state struct {
	board   *sources.Board
	gasp    *lastGasp
	disks   *diskmonitor.Monitor
	signals *eviction.Monitor
	facts   *facts.Gatherer
}

func (s state) status() *epitaphv1.Status {
	return &epitaphv1.Status{
		Overruns:  s.disks.Overruns(),
		Pressures: slices.Concat(s.signals.Pressures(), s.disks.Pressures()),
		Threats:   s.disks.Threats(),
	}
}

func (s state) inspect(inquiry *epitaphv1.Inquiry) *epitaphv1.NodeState {
	if inquiry.GetRetest() {
		s.gasp.netconsole.Retest()
		s.gasp.ebpf.Retest()
	}
	all := s.board.All()
	found := &epitaphv1.NodeState{Version: version.String(), Coverage: s.gasp.detailedCoverage()}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		found.Sources = append(found.Sources, &epitaphv1.Source{Name: name, State: string(all[name].State), Detail: all[name].Detail})
	}
	if inquiry.GetDisk() {
		found.Filesystems, found.Pods = s.disks.Uses()
	}
	found.Containers = s.facts.Living(inquiry.GetPodUid())
	// Drop the smallest tenth of the pods until the message fits.
	for len(found.GetPods()) > 0 && proto.Size(found) > wire.MaxMessageBytes-1024 {
		kept := len(found.GetPods()) * 9 / 10
		found.PodsLeftOut += uint32(len(found.GetPods()) - kept)
		found.Pods = found.GetPods()[:kept]
	}
	return found
}
