package main

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	"epitaph.dev/epitaph/internal/wire"
)

var (
	// This is twice the largest cluster that Kubernetes supports. One address has room for all the watchers that the standby passes on.
	openConnections = server.Bound{Total: 10_000, PerAddress: 160}
	// A fleet that reconnects costs no more handshakes than there are reviews for its tokens.
	newConnections = server.Bound{Total: reviewsPerSecond, PerAddress: 32}
	// An agent has at most one connection for its last gasp, which costs no handshake. Several nodes may be behind one NAT.
	openLastGasps, newLastGasps = server.Bound{Total: 10_000, PerAddress: 32}, server.Bound{Total: 5000, PerAddress: 32}
)

func newServer(issuer *certs.Issuer) *grpc.Server {
	return grpc.NewServer(
		grpc.Creds(credentials.NewTLS(issuer.TLSConfig())),
		grpc.ForceServerCodecV2(server.NewCodec()),
		grpc.MaxRecvMsgSize(wire.MaxMessageBytes),
		grpc.MaxHeaderListSize(16<<10),
		grpc.MaxConcurrentStreams(16),
		grpc.ReadBufferSize(0),                            // TLS has a buffer already, and 5,000 more would take 160 MiB
		grpc.StaticStreamWindowSize(wire.MaxMessageBytes), // a window that adapts costs a ping for each heartbeat
		grpc.StaticConnWindowSize(wire.MaxMessageBytes),
		grpc.ConnectionTimeout(30*time.Second),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: time.Minute, Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}))
}

// serveGRPC adds reflection and the health service, which need no token, and serves until the context ends.
func (a *aggregator) serveGRPC(ctx context.Context, services *grpc.Server) error {
	checks := health.NewServer()
	for service := range services.GetServiceInfo() {
		checks.SetServingStatus(service, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(services, checks)
	reflection.Register(services)
	defer context.AfterFunc(ctx, services.Stop)()
	return services.Serve(&server.Listener{Listener: a.grpcPort, Open: openConnections, New: newConnections, Refused: a.metrics.refusedConnections.Inc})
}

// serveLastGasps takes them by TCP, until the context ends.
func (a *aggregator) serveLastGasps(ctx context.Context, p *parts) error {
	if a.lastGaspPort == nil {
		return nil
	}
	listener := &server.Listener{Listener: a.lastGaspPort, Open: openLastGasps, New: newLastGasps, Refused: a.metrics.refusedConnections.Inc}
	return p.senders.ServeTCP(ctx, listener, p.panics.Report)
}
