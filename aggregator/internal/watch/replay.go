package watch

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// changedSince goes by the API server's clock. A record's own time can be much earlier than its storing.
func changedSince(record metav1.Object, since time.Time) bool {
	since = since.Truncate(time.Second)
	changed := func(f metav1.ManagedFieldsEntry) bool { return f.Time != nil && !f.Time.Time.Before(since) }
	return !record.GetCreationTimestamp().Time.Before(since) || slices.ContainsFunc(record.GetManagedFields(), changed)
}

// replay reads the records page by page, which is why it does not sort them.
func (w *watcher) replay(ctx context.Context, since time.Time) error {
	send := func(event *epitaphv1.Event, at metav1.Time) error {
		event.Time = timestamppb.New(at.Time)
		event.Cluster = w.Hub.Cluster
		if !w.passes(topicOf(event)) {
			return nil
		}
		return w.send(ctx, &epitaphv1.WatchResponse{Event: event, Replayed: true})
	}
	var err error
	if among(w.kinds, "pod_verdict") {
		err = w.Client.EachPodRecord(ctx, w.namespace, func(e *api.PodEpitaph) error {
			if !changedSince(e, since) {
				return nil
			}
			return send(announce.PodEvent(e), e.Record.Time)
		})
	}
	if err == nil && w.namespace == "" && among(w.kinds, "node_verdict") {
		err = w.Client.EachNodeRecord(ctx, func(e *api.NodeEpitaph) error {
			if !changedSince(e, since) || e.Record.Outcome == api.OutcomePending {
				return nil
			}
			return send(announce.NodeEvent(e), e.Record.Time)
		})
	}
	if _, isStatus := status.FromError(err); !isStatus {
		return status.Errorf(codes.Unavailable, "replay the stored verdicts: %v", err)
	}
	return err
}
