package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/semaphore"

	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/wire"
)

// maxTunnels leaves half of the port's connections for telling further callers that they must wait.
const maxTunnels = 32

// TunnelAddress must not be called where there is no such port.
func (p *Ports) TunnelAddress() string { return p.tunnel.Addr().String() }

// serveTunnel has a port to itself. A team that may reach a port may ask it for any path, and the metrics name other teams' workloads.
func (p *Ports) serveTunnel(ctx context.Context) error {
	if p.tunnel == nil {
		return nil
	}
	paths := http.NewServeMux()
	paths.Handle("GET "+wire.TunnelPath, p.joinToGRPC(ctx))
	return program.ServeHTTP(ctx, p.tunnel, paths)
}

// joinToGRPC joins a WebSocket to the gRPC port. The API server's proxy carries WebSockets, and not gRPC. TLS and the token
// go through it, so it allows nothing that the port itself does not.
func (p *Ports) joinToGRPC(ctx context.Context) http.Handler {
	open := semaphore.NewWeighted(maxTunnels)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !open.TryAcquire(1) {
			http.Error(w, "too many tunnels are open", http.StatusServiceUnavailable)
			return
		}
		defer open.Release(1)
		inner, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", p.grpc.Addr().String())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer inner.Close()
		socket, err := websocket.Accept(w, r, nil)
		if err != nil { // Accept has answered
			return
		}
		outer := websocket.NetConn(ctx, socket, websocket.MessageBinary)
		defer outer.Close()
		go func() {
			_, _ = io.Copy(inner, outer) // either end may close it
			_ = inner.Close()
		}()
		_, _ = io.Copy(outer, inner)
	})
}
