package main

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// problemLasts is longer than the 5 minutes between the Events of a problem that goes on.
const problemLasts = 10 * time.Minute

// addProblems reads what the aggregator has said of itself. One that is over is shown for as long as its Event is kept.
func (c *cluster) addProblems(ctx context.Context, h *health) error {
	name := c.names.Of(wire.Service)
	options := metav1.ListOptions{FieldSelector: "source=epitaph,involvedObject.kind=Deployment,involvedObject.name=" + name}
	events, err := listAll[corev1.Event](ctx, c, "v1", c.epitaphNamespace, "events", options)
	if apierrors.IsForbidden(err) { // the Role of an older release
		h.add("", "aggregator", false, "its Events cannot be read", "Apply the manifests again, for the Role epitaph-operator.")
		return nil
	}
	slices.SortFunc(events, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	for _, event := range events {
		current := time.Since(event.LastTimestamp.Time) < problemLasts
		detail := event.Message + " (" + age(event.LastTimestamp.Time) + " ago)"
		switch event.Reason {
		case api.WriteDeniedReason:
			h.add("", "denied writes", current, detail,
				"Exempt the service account epitaph-aggregator from that policy, and from webhooks that change its patches.")
		case api.SequenceStuckReason:
			h.add("", "panics", current, detail, "Apply the manifests again, with the CRDs, and read the leader's log.")
		}
	}
	return err
}
