package nodedeath

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// logArrivesIn is how long the log may take to follow its panic line.
	logArrivesIn = 250 * time.Millisecond
	relayTimeout = 5 * time.Second
)

// Peers lets a standby give the leader what only it has heard.
type Peers struct {
	DialLeader func() (server.Connection, error)
	Token      func() string
	// KeepLog takes the log that came with a relayed panic.
	KeepLog func(p lastgasp.Panic, log string)
}

// startRelay repeats a proven last gasp to the leader until stop is called, which is once the record is finished. The
// leader may change, or die before it has stored anything.
func (c *Panics) startRelay(ctx context.Context, g gasp, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		sleep(ctx, logArrivesIn)
		for ctx.Err() == nil && !c.leads() {
			if err := c.relay(ctx, g); err != nil && ctx.Err() == nil {
				log.Warn("cannot pass a last gasp on to the leader yet", "error", err)
			}
			sleep(ctx, standbyInterval)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func (c *Panics) relay(ctx context.Context, g gasp) error {
	connection, err := c.Peers.DialLeader()
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.Peers.Token())
	_, err = epitaphv1.NewPeerServiceClient(connection).Relay(ctx, &epitaphv1.RelayRequest{
		Node:      g.Node,
		BootId:    g.BootID,
		Proof:     string(g.Proof),
		Message:   g.Message,
		KernelLog: c.KernelLog(g.Panic),
		Age:       durationpb.New(time.Since(g.arrived)),
	})
	return err
}

// PeerService takes what a standby relays. The challenge and every guard then apply as to a last gasp heard at first hand.
type PeerService struct {
	epitaphv1.UnimplementedPeerServiceServer
	Panics *Panics
}

// Relay implements epitaphv1.PeerServiceServer.
func (s *PeerService) Relay(ctx context.Context, request *epitaphv1.RelayRequest) (*epitaphv1.RelayResponse, error) {
	peers := s.Panics.Peers
	token := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	if subtle.ConstantTimeCompare([]byte(token), []byte("Bearer "+peers.Token())) != 1 {
		return nil, status.Error(codes.Unauthenticated, "only an aggregator may relay a last gasp")
	}
	p := lastgasp.Panic{
		Node:    request.GetNode(),
		BootID:  request.GetBootId(),
		Proof:   api.Proof(request.GetProof()),
		Message: text.Clean(request.GetMessage(), lastgasp.MaxMessageBytes),
	}
	age := request.GetAge().AsDuration()
	if !p.Proven() || p.BootID == "" || age < 0 {
		return nil, status.Error(codes.InvalidArgument, "it must be the proven panic of a boot")
	}
	if !s.Panics.leads() {
		return nil, status.Error(codes.Unavailable, "this aggregator does not lead")
	}
	peers.KeepLog(p, request.GetKernelLog())
	s.Panics.reportAt(p, time.Now().Add(-age))
	return &epitaphv1.RelayResponse{}, nil
}
