package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// problemLasts is longer than the 5 minutes between the Events of a problem that goes on.
const problemLasts = 10 * time.Minute

// addProblems reads what the aggregator has said of itself. One that is over is shown for as long as its Event is kept.
func addProblems(ctx context.Context, c *kube.Cluster, h *health) error {
	name := c.Names.Of(wire.Service)
	options := metav1.ListOptions{FieldSelector: "source=epitaph,involvedObject.kind=Deployment,involvedObject.name=" + name}
	events, err := kube.ListAll[corev1.Event](ctx, c, "v1", c.EpitaphNamespace, "events", options)
	slices.SortFunc(events, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	for _, event := range events {
		current := time.Since(event.LastTimestamp.Time) < problemLasts
		detail := event.Message + " (" + output.Age(event.LastTimestamp.Time) + " ago)"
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
