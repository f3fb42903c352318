package panics

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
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
	// Leader returns the leader's address, or nothing where that is not known.
	Leader func() string
	TLS    func() *tls.Config
	Token  func() string
	// KeepLog takes the log that came with a relayed panic.
	KeepLog func(p lastgasp.Panic, log string)
}

// relay repeats a proven last gasp to the leader until the context ends, which it does once the record is finished.
// The leader may change, or die before it has stored anything.
func (c *Controller) relay(ctx context.Context, g gasp, log *slog.Logger) {
	for sleep(ctx, logArrivesIn); ctx.Err() == nil && !c.leads(); sleep(ctx, lookInterval) {
		if err := c.relayOnce(ctx, g); err != nil && ctx.Err() == nil {
			log.Warn("cannot pass a last gasp on to the leader yet", "error", err)
		}
	}
}

func (c *Controller) relayOnce(ctx context.Context, g gasp) error {
	address := c.Peers.Leader()
	if address == "" {
		return errors.New("its address is not known; see --peer-ip")
	}
	connection, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(c.Peers.TLS())), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.Peers.Token())
	_, err = epitaphv1.NewPeerServiceClient(connection).Relay(ctx, &epitaphv1.RelayRequest{
		Node: g.Node, BootId: g.BootID, Proof: string(g.Proof), Message: g.Message, KernelLog: c.KernelLog(g.Panic), Age: durationpb.New(time.Since(g.arrived)),
	})
	return err
}

// PeerService takes what a standby relays. The challenge and every guard then apply as to a last gasp heard at first hand.
type PeerService struct {
	epitaphv1.UnimplementedPeerServiceServer
	Controller *Controller
}

// Relay implements epitaphv1.PeerServiceServer.
func (s *PeerService) Relay(ctx context.Context, request *epitaphv1.RelayRequest) (*epitaphv1.RelayResponse, error) {
	c := s.Controller
	token := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	if subtle.ConstantTimeCompare([]byte(token), []byte("Bearer "+c.Peers.Token())) != 1 {
		return nil, status.Error(codes.Unauthenticated, "only an aggregator may relay a last gasp")
	}
	p := lastgasp.Panic{Node: request.GetNode(), BootID: request.GetBootId(), Proof: api.Proof(request.GetProof()), Message: text.Clean(request.GetMessage(), 512)}
	age := request.GetAge().AsDuration()
	if !p.Proven() || p.BootID == "" || age < 0 {
		return nil, status.Error(codes.InvalidArgument, "it must be the proven panic of a boot")
	}
	if !c.leads() {
		return nil, status.Error(codes.Unavailable, "this aggregator does not lead")
	}
	c.Peers.KeepLog(p, request.GetKernelLog())
	c.add(gasp{Panic: p, arrived: time.Now().Add(-age), streamWorked: c.Agents.Streaming(p.Node) != ""})
	return &epitaphv1.RelayResponse{}, nil
}
