package watch

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// A stream outlives its token and its caller's right by recheckInterval, or by uncheckedFor while the API server is away.
	recheckInterval, uncheckedFor = 15 * time.Second, 2 * time.Minute
)

// NewSlots bounds the streams.
func NewSlots() *auth.Slots {
	return auth.NewSlots(auth.Share{Each: 16, All: 256}, auth.Share{Each: 128, All: 192})
}

// Service serves a Hub to those whom RBAC allows.
type Service struct {
	epitaphv1.UnimplementedWatchServiceServer

	Hub      *Hub
	Client   *apiclient.Client
	Reviewer *auth.Reviewer
	// Leader is for a standby, which passes its watchers on.
	Leader *peers.Leader
	// Gaps counts them by reason.
	Gaps  *prometheus.CounterVec
	Slots *auth.Slots
}

// Watch implements epitaphv1.WatchServiceServer.
func (s *Service) Watch(request *epitaphv1.WatchRequest, stream epitaphv1.WatchService_WatchServer) error {
	start := s.Hub.end()
	f, err := newFilter(request)
	if request.GetCursor() != "" && err == nil {
		start, err = parseCursor(request.GetCursor())
	}
	if request.Since != nil && !request.GetSince().IsValid() {
		err = errors.New("since is not a valid time")
	}
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	release, err := s.Reviewer.Admit(stream.Context(), f.namespace, s.Slots)
	if err != nil {
		return err
	}
	defer release()
	if !s.Leader.IsSelf() {
		return s.forward(request, stream)
	}
	if err := stream.SendHeader(nil); err != nil {
		return err
	}

	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	go func() { end(s.recheck(ctx, f.namespace)) }()
	w := &watcher{Service: s, filter: f, fillGaps: request.GetFillGaps(), out: stream.SendMsg}
	if request.Since != nil && request.GetCursor() == "" {
		if err := w.replay(ctx, request.GetSince().AsTime()); err != nil {
			return err
		}
	}
	return w.follow(ctx, start)
}

// recheck returns when the caller may no longer watch.
func (s *Service) recheck(ctx context.Context, namespace string) error {
	for checked := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(recheckInterval):
		}
		err := s.Reviewer.MayWatch(ctx, namespace)
		if code := status.Code(err); code == codes.OK {
			checked = time.Now()
		} else if code == codes.PermissionDenied || code == codes.Unauthenticated || time.Since(checked) > uncheckedFor {
			return err
		}
	}
}
