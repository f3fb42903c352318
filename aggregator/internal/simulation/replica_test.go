package simulation

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

// maxDelay is the longest that a request, or its answer, is held.
const maxDelay = 6 * time.Second

// replica is an aggregator's pod, whose process is restarted whenever it ends.
type replica struct {
	name    string
	address wire.Aggregator
	process *process // nil between processes
	// downUntil delays the next process.
	downUntil time.Time
	// Until these times its requests hang, fail by chance or are slow, and its watches stand still.
	cutUntil, flakyUntil, slowUntil, staleUntil time.Time
	// onlyStale, if set, is the one resource whose watch stands still.
	onlyStale string
	// endsWatchOf has the next event of that resource lost, with its watch.
	endsWatchOf string
	// cutFromPeer keeps it from reaching the other replica.
	cutFromPeer bool
}

// process is one run of an aggregator. It implements app.Network.
type process struct {
	*replica
	w        *world
	ctx      context.Context
	stop     context.CancelFunc
	watchdog *watchdog.Watchdog
	registry *prometheus.Registry
	// killed says that it gets no chance to send anything more.
	killed bool
	// These two are set while it serves.
	handlers *server.Handlers
	methods  methods
}

func (w *world) addReplica(i int) {
	ip := netip.AddrFrom4([4]byte{10, 0, 1, byte(i)})
	r := &replica{name: fmt.Sprint("aggregator-", i), address: wire.Aggregator{GRPC: netip.AddrPortFrom(ip, 9470)}}
	w.replicas = append(w.replicas, r)
	w.running.Go(func() {
		pause := time.Duration(i) * 100 * time.Millisecond
		for sleep(w.ctx, pause) == nil {
			err := w.runProcess(r)
			w.do(func() {
				r.process = nil
				w.note("%s has ended: %v", r.name, err)
				pause = max(time.Until(r.downUntil), time.Second)
			})
		}
	})
}

func (w *world) runProcess(r *replica) error {
	p := &process{replica: r, w: w, registry: prometheus.NewRegistry()}
	p.ctx, p.stop = context.WithCancel(w.ctx)
	p.watchdog, p.ctx = watchdog.New(p.ctx)
	defer p.stop()
	client := &fakeapi.Client{Server: w.api, Before: p.beforeRequest, After: p.afterRequest, BeforeEvent: p.beforeEvent}
	w.do(func() {
		r.process = p
		w.processOf[client] = p
	})
	aggregator, err := app.New(w.options, app.Environment{
		API: client.Config(), Network: p, Registry: p.registry, DeathLog: slog.Default(),
	})
	if err != nil {
		return err
	}
	return aggregator.Run(p.ctx)
}

// end is a SIGTERM, or with kill a SIGKILL.
func (r *replica) end(kill bool, downFor time.Duration) {
	if p := r.process; p != nil {
		r.downUntil = time.Now().Add(downFor)
		p.killed = p.killed || kill
		p.stop()
		p.w.note("%s is stopped for %s; killed: %v", r.name, downFor, kill)
	}
}

func (p *process) serving() bool { return p != nil && p.handlers != nil && p.ctx.Err() == nil }

func (w *world) leader() *replica {
	lease := fakeapi.Get[*coordinationv1.Lease](w.api, "leases", namespace, "epitaph-aggregator")
	for _, r := range w.replicas {
		if lease != nil && strings.HasSuffix(ptr.Deref(lease.Spec.HolderIdentity, ""), r.address.GRPC.String()) {
			return r
		}
	}
	return w.replicas[0]
}

var errNetwork = errors.New("the network has failed")

func (p *process) beforeRequest(ctx context.Context, r *fakeapi.Request) error {
	return p.disturb(ctx, r, false)
}
func (p *process) afterRequest(ctx context.Context, r *fakeapi.Request) error {
	return p.disturb(ctx, r, true)
}

// disturb applies the faults to a request on its way there, or on its way back.
func (p *process) disturb(ctx context.Context, r *fakeapi.Request, answered bool) (err error) {
	w := p.w
	var delay time.Duration
	var cutUntil time.Time
	w.do(func() {
		now := time.Now()
		w.noteSpending(r)
		if !p.killed {
			delay, err = w.springTrap(p, r, answered)
		}
		if w.policy != nil && !answered && err == nil {
			err = w.policy(r)
		}
		if now.Before(p.slowUntil) {
			delay = max(delay, w.between(0, 1500*time.Millisecond))
		}
		if now.Before(p.flakyUntil) && w.oneIn(5) {
			err = pick[error](w, errNetwork, apierrors.NewServiceUnavailable("etcd has no leader"))
		}
		cutUntil = p.cutUntil
	})
	if cut := time.Until(cutUntil); cut > delay {
		delay = cut
		if cut > maxDelay {
			err = errNetwork
		}
	}
	err = cmp.Or(sleep(ctx, delay), err)
	w.do(func() {
		if p.killed {
			err = errNetwork
		}
	})
	return err
}

func (p *process) beforeEvent(ctx context.Context, r *fakeapi.Request) (err error) {
	var delay time.Duration
	p.w.do(func() {
		if p.endsWatchOf == r.Resource {
			p.endsWatchOf = ""
			err = errNetwork
		}
		delay = time.Until(p.cutUntil)
		if p.onlyStale == "" || p.onlyStale == r.Resource {
			delay = max(delay, time.Until(p.staleUntil))
		}
	})
	return cmp.Or(sleep(ctx, delay), err)
}

func (p *process) Serve(ctx context.Context, handlers server.Handlers) error {
	p.w.do(func() {
		p.handlers = &handlers
		p.methods = methods{}
		handlers.Register(p.methods)
	})
	<-ctx.Done()
	return nil
}

func (p *process) PeerAddress() string { return p.address.GRPC.String() }

func (p *process) DialPeer(address string, _ *tls.Config) (server.Connection, error) {
	return &connection{w: p.w, to: netip.MustParseAddrPort(address), up: func() bool { return !p.killed && !p.cutFromPeer }}, nil
}

func (p *process) DialKubelet(ctx context.Context, address string) (err error) {
	silent := true
	p.w.do(func() {
		m := p.w.machineAt(netip.MustParseAddrPort(address).Addr())
		silent = !m.answersDials()
		if !m.kubeletUp {
			err = syscall.ECONNREFUSED
		}
	})
	if silent {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}
