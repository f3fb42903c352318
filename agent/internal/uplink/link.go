package uplink

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/agent/internal/cluster"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// The pause between tries doubles from the first figure to the second, with up to as much again at random.
	minPause, maxPause = 500 * time.Millisecond, 10 * time.Second
	connectTimeout     = time.Minute
)

// link is the stream to one aggregator.
type link struct {
	*Uplink
	to    cluster.Aggregator
	end   context.CancelFunc
	roots *x509.CertPool // kept while it works, so that a reconnecting fleet spares the API server

	mu    sync.Mutex
	state error // nil while the aggregator takes events
}

func (l *link) getState() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

func (l *link) setState(state error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
}

// run connects, and connects again, until the context ends.
func (l *link) run(ctx context.Context) {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		began := time.Now()
		l.setState(l.connect(ctx))
		if time.Since(began) > maxPause {
			pause = minPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 1)):
		}
	}
}

func (l *link) connect(ctx context.Context) error {
	address := l.to.GRPC
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(connectTimeout, cancel)
	defer timeout.Stop()

	token, err := os.ReadFile(l.TokenFile)
	if err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	if l.roots == nil {
		l.roots, err = l.Authority(ctx)
		if err != nil {
			return err
		}
	}
	connection, err := grpc.NewClient("passthrough:///"+address.String(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: l.roots, ServerName: l.ServerName, MinVersion: tls.VersionTLS13})),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxMessageBytes)),
		grpc.WithStaticStreamWindowSize(wire.MaxMessageBytes), grpc.WithStaticConnWindowSize(wire.MaxMessageBytes), grpc.WithReadBufferSize(0),
		grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer connection.Close()

	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+strings.TrimSpace(string(token)))
	stream, err := epitaphv1.NewAgentServiceClient(connection).Report(ctx)
	if err != nil {
		// gRPC keeps only the text of a handshake's error.
		if status.Code(err) == codes.Unavailable && strings.Contains(err.Error(), "x509") {
			l.roots = nil
		}
		return fmt.Errorf("connect to %s: %w", address, err)
	}
	keys, err := l.greet(stream)
	if err != nil {
		return fmt.Errorf("%s refused the stream: %w", address, err)
	}
	timeout.Stop()
	l.LastGasp.Welcomed(keys)
	l.setState(fmt.Errorf("%s is a standby", address))
	return fmt.Errorf("the stream to %s ended: %w", address, l.pump(stream, keys != nil))
}
