package simulation

import (
	"context"
	"maps"
	"net/netip"
	"time"

	"google.golang.org/grpc/metadata"

	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/spool"
	"epitaph.dev/epitaph/internal/uplink"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// agent runs the real uplink and the real spool.
type agent struct {
	disk  *disk
	spool *spool.Spool // nil while no agent runs
	// agentDue is the earliest time for the next agent, and agentEnded is closed once the last has let go of the disk.
	agentDue    time.Time
	agentEnded  chan struct{}
	cancelAgent context.CancelFunc
	status      *epitaphv1.Status
}

// disk implements spool.Disk.
type disk struct {
	id    [16]byte
	run   uint32
	slots map[int]*epitaphv1.SequencedEvent
}

func (d *disk) Identity() ([16]byte, uint32)                         { return d.id, d.run }
func (d *disk) ReadSlot(slot int) (*epitaphv1.SequencedEvent, error) { return d.slots[slot], nil }
func (d *disk) Close() error                                         { return nil }

func (d *disk) Write(changes map[int]*epitaphv1.SequencedEvent) error {
	maps.Copy(d.slots, changes)
	return nil
}

func (m *machine) startAgent() {
	if m.agentEnded != nil {
		select {
		case <-m.agentEnded:
		default:
			return
		}
	}
	w, board := m.w, &sources.Board{}
	ctx, cancel := context.WithCancel(w.ctx)
	ended := make(chan struct{})
	m.disk.run++
	m.spool = spool.Load(m.disk, board.Add("spool"))
	m.cancelAgent = cancel
	m.agentEnded = ended

	var aggregators []wire.Aggregator
	for _, r := range w.replicas {
		aggregators = append(aggregators, r.address)
	}
	boot, previous := m.boot, m.previous
	link := &uplink.Uplink{
		Node: m.name, BootID: boot, Spool: m.spool, Source: board.Add("uplink"),
		LastGasp:     &lastGasp{m: m, boot: boot},
		Aggregators:  func() []wire.Aggregator { return aggregators },
		PreviousBoot: func() *epitaphv1.PreviousBoot { return previous },
		Status: func() (status *epitaphv1.Status) {
			w.do(func() { status = m.status })
			return status
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (uplink.Stream, error) {
			up := func() bool { return m.boot == boot && m.reachesAggregators() }
			return epitaphv1.NewAgentServiceClient(&connection{w, address, up}).Report(withToken(ctx, m.name))
		},
	}
	w.running.Go(func() {
		defer close(ended)
		if err := program.RunAll(ctx, link.Run, link.Spool.Run); err != nil {
			w.t.Error(err)
		}
	})
}

func withToken(ctx context.Context, token string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

func (m *machine) stopAgent(downFor time.Duration) {
	m.agentDue = time.Now().Add(downFor)
	if m.spool != nil {
		m.cancelAgent()
		m.spool = nil
	}
}

// lastGasp implements uplink.LastGasp.
type lastGasp struct {
	m    *machine
	boot string
}

func (g *lastGasp) Welcomed(keys *epitaphv1.BootKeys) {
	g.m.w.do(func() {
		if g.m.boot == g.boot && g.m.keys == nil {
			g.m.keys = keys
			g.m.w.keysOf[g.boot] = keys
		}
	})
}

func (g *lastGasp) Registration(wire.Aggregator) *epitaphv1.Registration {
	registration := &epitaphv1.Registration{Coverage: &epitaphv1.Coverage{State: wire.Proven}}
	g.m.w.do(func() {
		keys := g.m.w.keysOf[g.boot]
		if g.m.channel != bySignature && keys != nil {
			registration.Target = &epitaphv1.NetconsoleTarget{SourceAddress: g.m.ip.String(), Userdata: g.m.channel == byUserdata}
		}
	})
	return registration
}

func (g *lastGasp) Delivered(wire.Aggregator, string) {}
func (g *lastGasp) Changed() <-chan struct{}          { return nil }
