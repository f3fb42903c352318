package watch

import (
	"context"

	"epitaph.dev/epitaph/aggregator/internal/server"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// forward copies the leader's stream.
func (s *Service) forward(request *epitaphv1.WatchRequest, stream epitaphv1.WatchService_WatchServer) error {
	return s.Leader.Forward(stream.Context(), func(ctx context.Context, leader server.Connection) error {
		source, err := epitaphv1.NewWatchServiceClient(leader).Watch(ctx, request)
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
	})
}
