package watch

import (
	"crypto/tls"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// forwarded marks a request that one standby has passed on, so that two cannot pass it back and forth.
const forwarded = "epitaph-forwarded"

// Leader says where a standby sends its watchers.
type Leader struct {
	Self    bool
	Address string // empty where it is not known
	TLS     *tls.Config
}

// forward passes on the caller's own token, so the leader decides what it may see.
func forward(leader Leader, request *epitaphv1.WatchRequest, stream epitaphv1.WatchService_WatchServer) error {
	incoming, _ := metadata.FromIncomingContext(stream.Context())
	if leader.Address == "" || len(incoming[forwarded]) > 0 {
		return status.Error(codes.Unavailable, "this aggregator is a standby, and knows of no leader to ask")
	}
	connection, err := grpc.NewClient("passthrough:///"+leader.Address, grpc.WithTransportCredentials(credentials.NewTLS(leader.TLS)), grpc.WithNoProxy())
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
