package watch

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/aggregator/internal/server"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// forwarded marks a request that one standby has passed on, so that two cannot pass it back and forth.
const forwarded = "epitaph-forwarded"

var errNoLeader = status.Error(codes.Unavailable, "this aggregator is a standby, and knows of no leader to ask")

// forward passes on the caller's own token, so the leader decides what it may see.
func (s *Service) forward(request *epitaphv1.WatchRequest, stream epitaphv1.WatchService_WatchServer) error {
	incoming, _ := metadata.FromIncomingContext(stream.Context())
	if len(incoming[forwarded]) > 0 {
		return errNoLeader
	}
	connection, err := s.DialLeader()
	if errors.Is(err, server.ErrNoLeaderAddress) {
		return errNoLeader
	}
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx := metadata.NewOutgoingContext(stream.Context(), metadata.MD{"authorization": incoming["authorization"], forwarded: {"1"}})
	source, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	if err != nil {
		return err
	}
	if header, _ := source.Header(); header != nil { // else Recv has the refusal
		err = stream.SendHeader(nil)
	}
	for err == nil {
		var response *epitaphv1.WatchResponse
		response, err = source.Recv()
		if err == nil {
			err = stream.Send(response)
		}
	}
	return err
}
