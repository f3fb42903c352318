// Package peers lets a standby give the leader what only it has heard: a last gasp, or who has asked for a deletion.
package peers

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
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/server"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// noteTimeout leaves the rest of a webhook's second for the API server's own connection.
const noteTimeout = 500 * time.Millisecond

// Peers is both ends of the PeerService.
type Peers struct {
	epitaphv1.UnimplementedPeerServiceServer

	Leads         func() bool
	LeaderAddress func() string
	DialLeader    func() (server.Connection, error)
	Token         func() string
	Callers       *callers.Notes
	// TakeRelayed gets a last gasp from a standby. Its error is a gRPC status.
	TakeRelayed func(*epitaphv1.RelayRequest) error

	// Notes can come by the hundred, so they share a connection to the leader at that address.
	mu      sync.Mutex
	shared  server.Connection
	address string
}

func (p *Peers) authorize(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+p.Token())
}

func (p *Peers) check(ctx context.Context) error {
	token := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	if subtle.ConstantTimeCompare([]byte(token), []byte("Bearer "+p.Token())) != 1 {
		return status.Error(codes.Unauthenticated, "only an aggregator may call this")
	}
	return nil
}

// SendLastGasp dials anew each time, so that no earlier failure delays it.
func (p *Peers) SendLastGasp(ctx context.Context, request *epitaphv1.RelayRequest) error {
	connection, err := p.DialLeader()
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = epitaphv1.NewPeerServiceClient(connection).Relay(p.authorize(ctx), request)
	return err
}

// Relay implements epitaphv1.PeerServiceServer.
func (p *Peers) Relay(ctx context.Context, request *epitaphv1.RelayRequest) (*epitaphv1.RelayResponse, error) {
	if err := p.check(ctx); err != nil {
		return nil, err
	}
	return &epitaphv1.RelayResponse{}, p.TakeRelayed(request)
}

// Note returns once the leader has the request, or cannot be told in time. The deletion then has no caller.
func (p *Peers) Note(ctx context.Context, r callers.Request) {
	p.Callers.Add(r) // this one may lead by the time that the deletion shows
	if p.Leads() {
		return
	}
	ctx, cancel := context.WithTimeout(p.authorize(ctx), noteTimeout)
	defer cancel()
	connection, err := p.sharedConnection()
	if err == nil {
		_, err = epitaphv1.NewPeerServiceClient(connection).NoteCaller(ctx, &epitaphv1.NoteCallerRequest{
			Resource: r.Resource, Namespace: r.Namespace, Name: r.Name, Uid: string(r.UID), User: r.User,
		})
	}
	if err != nil {
		slog.Debug("cannot pass a caller on to the leader", "error", err)
	}
	if status.Code(err) == codes.Unavailable { // it may trust an authority that has been replaced
		p.Close()
	}
}

// NoteCaller implements epitaphv1.PeerServiceServer.
func (p *Peers) NoteCaller(ctx context.Context, r *epitaphv1.NoteCallerRequest) (*epitaphv1.NoteCallerResponse, error) {
	if err := p.check(ctx); err != nil {
		return nil, err
	}
	p.Callers.Add(callers.Request{
		Resource: r.GetResource(), Namespace: r.GetNamespace(), Name: r.GetName(), UID: types.UID(r.GetUid()), User: r.GetUser(),
	})
	return &epitaphv1.NoteCallerResponse{}, nil
}

func (p *Peers) sharedConnection() (server.Connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	address := p.LeaderAddress()
	if p.shared != nil && p.address == address {
		return p.shared, nil
	}
	p.closeShared()
	connection, err := p.DialLeader()
	if err != nil {
		return nil, err
	}
	p.shared = connection
	p.address = address
	return connection, nil
}

// Close ends the connection to the leader. The next note makes a new one.
func (p *Peers) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeShared()
}

func (p *Peers) closeShared() {
	if p.shared != nil {
		_ = p.shared.Close() // it is of no more use either way
		p.shared = nil
	}
}
