package peers

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/election"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// noteTimeout leaves the rest of a webhook's second for the API server's own connection.
	noteTimeout = 500 * time.Millisecond
	// forwarded marks a request that one standby has passed on, so that two cannot pass it back and forth.
	forwarded = "epitaph-forwarded"
)

var errNoLeader = status.Error(codes.Unavailable, "this aggregator is a standby, and knows of no leader to ask; see --peer-ip")

// Dialer connects to another aggregator.
type Dialer interface {
	DialPeer(address string, config *tls.Config) (server.Connection, error)
}

// Leader is a replica's way to the one that leads.
type Leader struct {
	election *election.Election
	issuer   *certs.Issuer
	dialer   Dialer
	callers  *callers.Notes

	// Notes can come by the hundred, so they share a connection to the leader at that address.
	mu      sync.Mutex
	shared  server.Connection
	address string
}

// NewLeader returns one that holds a connection until Close is called.
func NewLeader(election *election.Election, issuer *certs.Issuer, dialer Dialer, callers *callers.Notes) *Leader {
	return &Leader{election: election, issuer: issuer, dialer: dialer, callers: callers}
}

// IsSelf reports whether this replica leads.
func (l *Leader) IsSelf() bool { return l.election.Leads() }

func (l *Leader) dial() (server.Connection, error) {
	address := l.election.LeaderAddress()
	if address == "" {
		return nil, errNoLeader
	}
	return l.dialer.DialPeer(address, l.issuer.PeerConfig())
}

func (l *Leader) authorize(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+l.issuer.Root().PeerToken())
}

// Forward repeats a user's call to the leader. It passes on the caller's own token, so the leader decides what it may see.
func (l *Leader) Forward(ctx context.Context, call func(context.Context, server.Connection) error) error {
	incoming, _ := metadata.FromIncomingContext(ctx)
	if len(incoming[forwarded]) > 0 {
		return errNoLeader
	}
	connection, err := l.dial()
	if err != nil {
		return err
	}
	defer connection.Close()
	return call(metadata.NewOutgoingContext(ctx, metadata.MD{"authorization": incoming["authorization"], forwarded: {"1"}}), connection)
}

// SendLastGasp dials anew each time, so that no earlier failure delays it.
func (l *Leader) SendLastGasp(ctx context.Context, request *epitaphv1.RelayRequest) error {
	connection, err := l.dial()
	if err != nil {
		return err
	}
	defer connection.Close()
	_, err = epitaphv1.NewPeerServiceClient(connection).Relay(l.authorize(ctx), request)
	return err
}

// Note returns once the leader has a request to delete something, or cannot be told in time. The deletion then has no caller.
func (l *Leader) Note(ctx context.Context, r callers.Request) {
	l.callers.Add(r) // this one may lead by the time that the deletion shows
	if l.IsSelf() {
		return
	}
	ctx, cancel := context.WithTimeout(l.authorize(ctx), noteTimeout)
	defer cancel()
	connection, err := l.sharedConnection()
	if err == nil {
		_, err = epitaphv1.NewPeerServiceClient(connection).NoteCaller(ctx, &epitaphv1.NoteCallerRequest{
			Resource: r.Resource, Namespace: r.Namespace, Name: r.Name, Uid: string(r.UID), User: r.User,
		})
	}
	if err != nil {
		slog.Debug("cannot pass a caller on to the leader", "error", err)
	}
	if status.Code(err) == codes.Unavailable { // it may trust an authority that has been replaced
		l.Close()
	}
}

func (l *Leader) sharedConnection() (server.Connection, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	address := l.election.LeaderAddress()
	if l.shared != nil && l.address == address {
		return l.shared, nil
	}
	l.closeShared()
	connection, err := l.dial()
	if err != nil {
		return nil, err
	}
	l.shared = connection
	l.address = address
	return connection, nil
}

// Close ends the connection to the leader. The next note makes a new one.
func (l *Leader) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closeShared()
}

func (l *Leader) closeShared() {
	if l.shared != nil {
		_ = l.shared.Close() // it is of no more use either way
		l.shared = nil
	}
}
