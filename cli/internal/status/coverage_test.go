package status

import (
	"fmt"
	"testing"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestStatusNamesTheChannelOrTheReason(t *testing.T) {
	for _, c := range []struct {
		state            string
		netconsole, ebpf wire.Reason
		column, findings string
	}{
		{wire.Proven, wire.ReasonUnconfirmed, "", "proven by ebpf", ""},
		{wire.Proven, "", "", "proven by netconsole and ebpf", ""},
		{wire.Unsupported, wire.ReasonNoFlush, wire.ReasonOneCPU, "unsupported (netconsole: no-flush, ebpf: one-cpu)", "netconsole:false lastgasp:false "},
		{wire.Unproven, wire.ReasonBridge, wire.ReasonUnconfirmed, "unproven (netconsole: bridge, ebpf: unconfirmed)", "netconsole:false lastgasp:true "},
	} {
		state := &epitaphv1.NodeState{
			Sources: []*epitaphv1.Source{{Name: "netconsole", State: "degraded"}, {Name: "lastgasp", State: "degraded"}},
			Coverage: &epitaphv1.Coverage{State: c.state, Channels: []*epitaphv1.Channel{
				{
					Name: wire.Netconsole, State: c.netconsole.State(), Reason: string(c.netconsole),
				}, {Name: wire.EBPF, State: c.ebpf.State(), Reason: string(c.ebpf)},
			}},
		}
		var h health
		h.addSources("node", state)
		findings := ""
		for _, f := range h.Findings {
			findings += fmt.Sprint(f.Part, ":", f.Fault, " ")
		}
		if column := describeCoverage(state.GetCoverage()); column != c.column || findings != c.findings {
			t.Errorf("got %q and %q, want %+v", column, findings, c)
		}
	}
}
