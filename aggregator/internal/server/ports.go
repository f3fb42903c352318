// Package server is the aggregator's side of the network: its ports, the bounds on their connections, and its dialers.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/wire"
)

// connectionsPerSecond is how fast a whole fleet of agents can connect. Each costs a handshake.
const connectionsPerSecond = 1000

var (
	// This is twice the largest cluster that Kubernetes supports. One address has room for all the watchers that the standby passes on.
	openConnections = Bound{Total: 10_000, PerAddress: 160}
	newConnections  = Bound{Total: connectionsPerSecond, PerAddress: 32}
	// An agent has at most one connection for its last gasp, which costs no handshake. Several nodes may be behind one NAT.
	openLastGasps = Bound{Total: 10_000, PerAddress: 32}
	newLastGasps  = Bound{Total: 5000, PerAddress: 32}
)

// Addresses say where to listen.
type Addresses struct {
	GRPC, Netconsole string
	// Webhooks is empty where none is installed.
	Webhooks string
	// Tunnel is empty where teams have no access.
	Tunnel string
	// PeerIP is where the other replica reaches this one. It may be empty.
	PeerIP string
}

// Handlers take what arrives.
type Handlers struct {
	TLS *tls.Config
	// Register adds the gRPC services.
	Register  func(grpc.ServiceRegistrar)
	LastGasps *lastgasp.Receiver
	// Panic gets each panic line that LastGasps finds. It must not wait.
	Panic    func(lastgasp.Panic)
	Webhooks http.Handler
}

// Ports are open from Listen on, so that nothing is lost while the caches fill.
type Ports struct {
	peerIP    string
	grpc      net.Listener
	datagrams *lastgasp.Port
	frames    net.Listener // TCP, with the datagrams' port number; nil where that is taken
	webhooks  net.Listener // nil where none is installed
	tunnel    net.Listener // nil where teams have no access
	refused   prometheus.Counter
}

// Listen opens the ports.
func Listen(ctx context.Context, addresses Addresses, registry prometheus.Registerer) (_ *Ports, err error) {
	p := &Ports{peerIP: addresses.PeerIP}
	p.grpc, err = program.Listen(ctx, "grpc-address", addresses.GRPC)
	if err != nil {
		return nil, err
	}
	p.datagrams, err = lastgasp.Listen(ctx, addresses.Netconsole)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("--netconsole-address: %w", err), p.grpc.Close())
	}
	p.frames, err = program.Listen(ctx, "netconsole-address", p.datagrams.Address)
	if err != nil { // UDP alone serves every node whose firewall allows it
		slog.Warn("last gasps can come only by UDP", "error", err)
	}
	if addresses.Webhooks != "" {
		p.webhooks, err = program.Listen(ctx, "webhook-address", addresses.Webhooks)
		if err != nil {
			p.Close()
			return nil, err
		}
	}
	if addresses.Tunnel != "" {
		p.tunnel, err = program.Listen(ctx, "tunnel-address", addresses.Tunnel)
		if err != nil {
			p.Close()
			return nil, err
		}
	}

	metrics := promauto.With(registry)
	p.refused = metrics.NewCounter(prometheus.CounterOpts{
		Name: "epitaph_connections_refused_total", Help: "Connections that were beyond their port's bounds.",
	})
	metrics.NewCounterFunc(prometheus.CounterOpts{
		Name: "epitaph_netconsole_datagrams_dropped_total", Help: "Datagrams that the sockets had no room for.",
	}, func() float64 { return float64(p.datagrams.Dropped()) })
	return p, nil
}

// Close must not be called while the ports are served.
func (p *Ports) Close() {
	p.datagrams.Close()
	_ = p.grpc.Close() // Serve may have closed the listeners
	for _, listener := range []net.Listener{p.frames, p.webhooks, p.tunnel} {
		if listener != nil {
			_ = listener.Close()
		}
	}
}

// LastGaspAddress is the UDP port's.
func (p *Ports) LastGaspAddress() string { return p.datagrams.Address }

// PeerAddress is where the other replica reaches this one's gRPC port. It is empty where that is not known.
func (p *Ports) PeerAddress() string {
	address := p.grpc.Addr().(*net.TCPAddr).AddrPort()
	if ip, err := netip.ParseAddr(p.peerIP); err == nil {
		address = netip.AddrPortFrom(ip, address.Port())
	}
	if address.Addr().IsUnspecified() {
		return ""
	}
	return address.String()
}

// Serve serves every port until the context ends.
func (p *Ports) Serve(ctx context.Context, h Handlers) error {
	return program.RunAll(ctx,
		func(ctx context.Context) error { return p.serveGRPC(ctx, h) },
		func(ctx context.Context) error { return h.LastGasps.Serve(ctx, p.datagrams, h.Panic) },
		func(ctx context.Context) error { return p.serveFrames(ctx, h) },
		func(ctx context.Context) error { return p.serveWebhooks(ctx, h) },
		p.serveTunnel)
}

func (p *Ports) serveWebhooks(ctx context.Context, h Handlers) error {
	if p.webhooks == nil {
		return nil
	}
	config := h.TLS.Clone()
	config.NextProtos = []string{"h2", "http/1.1"} // so that the API server needs one connection
	return program.ServeHTTPS(ctx, p.webhooks, config, h.Webhooks)
}

func (p *Ports) serveFrames(ctx context.Context, h Handlers) error {
	if p.frames == nil {
		return nil
	}
	listener := &Listener{Listener: p.frames, Open: openLastGasps, New: newLastGasps, Refused: p.refused.Inc}
	return h.LastGasps.ServeTCP(ctx, listener, h.Panic)
}

// serveGRPC adds reflection and the health service, which need no token.
func (p *Ports) serveGRPC(ctx context.Context, h Handlers) error {
	bounded := &Listener{Listener: p.grpc, Open: openConnections, New: newConnections, Refused: p.refused.Inc}
	listener, config := queueHandshakes(bounded, h.TLS)
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.ForceServerCodecV2(NewCodec()),
		grpc.MaxRecvMsgSize(wire.MaxMessageBytes),
		grpc.MaxHeaderListSize(16<<10),
		grpc.MaxConcurrentStreams(16),
		grpc.ReadBufferSize(0),                            // TLS has a buffer already, and 5,000 more would take 160 MiB
		grpc.StaticStreamWindowSize(wire.MaxMessageBytes), // a window that adapts costs a ping for each heartbeat
		grpc.StaticConnWindowSize(wire.MaxMessageBytes),
		grpc.ConnectionTimeout(30*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}))
	h.Register(server)
	checks := health.NewServer()
	for service := range server.GetServiceInfo() {
		checks.SetServingStatus(service, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(listener)
}
