package apiclient

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// EventRecorder returns a recorder that works until the context ends. It queues at most 1,000 Events, and drops further ones.
func (c *Client) EventRecorder(ctx context.Context) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.core.Events("")})
	return broadcaster.NewRecorder(recordScheme, corev1.EventSource{Component: "epitaph"})
}
