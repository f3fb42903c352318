package main

import (
	"net/netip"
	"os"
	"path/filepath"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/ebpfgasp"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/netconsole"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// senderName is the file name of agent/sender's program, which is in the same folder as the agent's.
const senderName = "epitaph-last-gasp"

// lastGasp joins the two channels by which a dying kernel can report its panic. It implements uplink.LastGasp.
type lastGasp struct {
	netconsole *netconsole.Manager
	ebpf       *ebpfgasp.Manager
	changed    *notify.Signal
}

func (o *options) newLastGasp(bootID string, aggregators *kube.Aggregators, board *sources.Board) (*lastGasp, error) {
	agent, err := os.Executable()
	if err != nil {
		return nil, err
	}
	addresses := func() (all []netip.AddrPort) {
		for _, aggregator := range aggregators.Current() {
			all = append(all, aggregator.Netconsole)
		}
		return all
	}
	// A channel that is off has no source.
	sourceOf := func(name string, used bool) (source sources.Source) {
		if used {
			source = board.Add(name)
		}
		return source
	}
	root := host.Root(o.hostRoot)
	changed, wakeEBPF := &notify.Signal{}, &notify.Signal{}
	sufficed := true
	byNetconsole := &netconsole.Manager{
		Name:        targetName,
		Root:        root,
		Aggregators: addresses,
		Off:         !o.netconsole,
		Source:      sourceOf("netconsole", o.netconsole),
		OnChange: func(status netconsole.Status) {
			if status.Suffices != sufficed {
				sufficed = status.Suffices
				wakeEBPF.Notify()
			}
			changed.Notify()
		},
	}
	useEBPF := o.ebpf && o.ebpfLastGasp != off
	byEBPF := &ebpfgasp.Manager{
		Node:        o.node,
		BootID:      bootID,
		Woken:       wakeEBPF,
		Root:        root,
		Sender:      filepath.Join(filepath.Dir(agent), senderName),
		Hold:        o.hold,
		Aggregators: addresses,
		Off:         !useEBPF,
		Source:      sourceOf("lastgasp", useEBPF),
		OnChange:    changed.Notify,
		Needed:      func() bool { return o.ebpfLastGasp == on || !byNetconsole.Status().Suffices },
	}
	err = aggregators.OnChange(func() {
		byNetconsole.Wake()
		wakeEBPF.Notify()
	})
	return &lastGasp{byNetconsole, byEBPF, changed}, err
}

func (g *lastGasp) coverage() coverage.Coverage {
	status := g.netconsole.Status()
	return coverage.Of(status.Channel, g.ebpf.Status(), status.Risks)
}

func (g *lastGasp) detailedCoverage() *epitaphv1.Coverage {
	tested := map[string]bool{wire.Netconsole: g.netconsole.Tested(), wire.EBPF: g.ebpf.Tested()}
	detailed := g.coverage().Detailed()
	for _, channel := range detailed.GetChannels() {
		channel.Tested = channel.GetState() == wire.Proven && tested[channel.GetName()]
	}
	return detailed
}

func (g *lastGasp) Welcomed(keys *epitaphv1.BootKeys) {
	g.netconsole.SetKeys(keys)
	g.ebpf.SetKey(keys.GetSigningKey())
}

// Delivered passes the token to both channels. Each ignores the other's.
func (g *lastGasp) Delivered(by wire.Aggregator, token string) {
	g.netconsole.ConfirmTest(by.Netconsole, token)
	g.ebpf.ConfirmTest(by.Netconsole, token)
}

func (g *lastGasp) Registration(to wire.Aggregator) *epitaphv1.Registration {
	return &epitaphv1.Registration{Target: g.netconsole.Target(to.Netconsole), Coverage: g.coverage().Brief()}
}

func (g *lastGasp) Changed() <-chan struct{} { return g.changed.Next() }
