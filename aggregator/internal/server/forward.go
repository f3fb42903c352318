package server

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// forwarded marks a request that one standby has passed on, so that two cannot pass it back and forth.
const forwarded = "epitaph-forwarded"

var errNoLeader = status.Error(codes.Unavailable, "this aggregator is a standby, and knows of no leader to ask")

// Forward lets a standby repeat a call to the leader. It passes on the caller's own token, so the leader decides what it may see.
func Forward(ctx context.Context, dialLeader func() (Connection, error), call func(context.Context, Connection) error) error {
	incoming, _ := metadata.FromIncomingContext(ctx)
	if len(incoming[forwarded]) > 0 {
		return errNoLeader
	}
	connection, err := dialLeader()
	if errors.Is(err, ErrNoLeaderAddress) {
		return errNoLeader
	}
	if err != nil {
		return err
	}
	defer connection.Close()
	return call(metadata.NewOutgoingContext(ctx, metadata.MD{"authorization": incoming["authorization"], forwarded: {"1"}}), connection)
}
