package watch

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// storedSince goes by the API server's clock. A record's own time can be much earlier than its storing.
func storedSince(record metav1.Object, since time.Time) bool {
	return !api.StoredAt(record).Before(since.Truncate(time.Second))
}

// verdictsSince returns the verdicts in a record that a watcher may have missed. A pod's end is no reason to tell again of the
// crash before it.
func verdictsSince(e *api.PodEpitaph, since time.Time) (verdicts []*api.PodEpitaph) {
	if !storedSince(e, since) {
		return nil
	}
	if e.Record.End != nil && !e.Record.Time.Time.Before(since.Truncate(time.Second)) {
		verdicts = append(verdicts, e)
	}
	return append(verdicts, &api.PodEpitaph{ObjectMeta: e.ObjectMeta, Record: *e.Record.Latest()})
}

// replay reads the records page by page, which is why it does not sort them.
func (w *watcher) replay(ctx context.Context, since time.Time) error {
	send := func(event *epitaphv1.Event, at metav1.Time) error {
		event.Time = timestamppb.New(at.Time)
		event.Cluster = w.Hub.cluster
		if !w.passes(topicOf(event)) {
			return nil
		}
		return w.send(ctx, &epitaphv1.WatchResponse{Event: event, Replayed: true})
	}
	var err error
	if among(w.kinds, "pod_verdict") {
		err = w.Client.EachPodRecord(ctx, w.namespace, func(e *api.PodEpitaph) error {
			for _, verdict := range verdictsSince(e, since) {
				if err := send(podEvent(verdict), verdict.Record.Time); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err == nil && w.namespace == "" && among(w.kinds, "node_verdict") {
		err = w.Client.EachNodeRecord(ctx, func(e *api.NodeEpitaph) error {
			if !storedSince(e, since) || e.Record.Outcome == api.OutcomePending {
				return nil
			}
			return send(NodeEvent(e), e.Record.Time)
		})
	}
	if _, isStatus := status.FromError(err); !isStatus {
		return status.Errorf(codes.Unavailable, "replay the stored verdicts: %v", err)
	}
	return err
}
