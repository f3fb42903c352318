// Package peers is what two replicas say to each other. A standby gives the leader what only it has heard: a last gasp,
// or who has asked for a deletion. It also passes on the calls that only the leader can answer.
package peers

import (
	"context"
	"crypto/subtle"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Relayed takes a last gasp from a standby. Its error is a gRPC status.
type Relayed interface {
	TakeRelayed(*epitaphv1.RelayRequest) error
}

// Service is the leader's end.
type Service struct {
	epitaphv1.UnimplementedPeerServiceServer

	Issuer  *certs.Issuer
	Callers *callers.Notes
	Panics  Relayed
}

func (s *Service) check(ctx context.Context) error {
	token := strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")
	if subtle.ConstantTimeCompare([]byte(token), []byte("Bearer "+s.Issuer.Root().PeerToken())) != 1 {
		return status.Error(codes.Unauthenticated, "only an aggregator may call this")
	}
	return nil
}

// Relay implements epitaphv1.PeerServiceServer.
func (s *Service) Relay(ctx context.Context, request *epitaphv1.RelayRequest) (*epitaphv1.RelayResponse, error) {
	if err := s.check(ctx); err != nil {
		return nil, err
	}
	return &epitaphv1.RelayResponse{}, s.Panics.TakeRelayed(request)
}

// NoteCaller implements epitaphv1.PeerServiceServer.
func (s *Service) NoteCaller(ctx context.Context, r *epitaphv1.NoteCallerRequest) (*epitaphv1.NoteCallerResponse, error) {
	if err := s.check(ctx); err != nil {
		return nil, err
	}
	s.Callers.Add(callers.Request{
		Resource: r.GetResource(), Namespace: r.GetNamespace(), Name: r.GetName(), UID: types.UID(r.GetUid()), User: r.GetUser(),
	})
	return &epitaphv1.NoteCallerResponse{}, nil
}
