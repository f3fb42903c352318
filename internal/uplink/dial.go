package uplink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// TLSDialer reaches aggregators by gRPC over TLS, with the agent's token.
type TLSDialer struct {
	ServerName string
	Authority  func(context.Context) (*x509.CertPool, error)
	TokenFile  string // read for each stream, because the kubelet replaces it

	roots atomic.Pointer[x509.CertPool] // kept while it works, so that a reconnecting fleet spares the API server
}

// Dial opens a stream, and closes its connection when the context ends.
func (d *TLSDialer) Dial(ctx context.Context, address netip.AddrPort) (Stream, error) {
	token, err := os.ReadFile(d.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("--token-file: %w", err)
	}
	roots := d.roots.Load()
	if roots == nil {
		roots, err = d.Authority(ctx)
		if err != nil {
			return nil, err
		}
		d.roots.Store(roots)
	}
	config := &tls.Config{RootCAs: roots, ServerName: d.ServerName, MinVersion: tls.VersionTLS13}
	connection, err := grpc.NewClient("passthrough:///"+address.String(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessageBytes)),
		grpc.WithStaticStreamWindowSize(wire.MaxMessageBytes),
		grpc.WithStaticConnWindowSize(wire.MaxMessageBytes),
		grpc.WithReadBufferSize(0),
		grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = connection.Close() })

	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+strings.TrimSpace(string(token)))
	stream, err := epitaphv1.NewAgentServiceClient(connection).Report(ctx)
	if err != nil {
		// The authority may have been replaced. gRPC keeps only the text of a handshake's error.
		if status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "x509") {
			d.roots.Store(nil)
		}
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	return stream, nil
}
