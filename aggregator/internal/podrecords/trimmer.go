package podrecords

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/watchdog"
)

// trimInterval is how long the records can be over their bounds.
const trimInterval = 5 * time.Second

const trimTimeout = time.Minute

// Trimmer keeps the PodEpitaphs within their bounds. It holds only their names and ages.
type Trimmer struct {
	Client   *apiclient.Client
	MaxAge   time.Duration
	MaxCount int
	// Lost counts by LossCauses.
	Lost *prometheus.CounterVec
}

// Run trims until the context ends.
func (t *Trimmer) Run(ctx context.Context) error {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: t.Client.PodRecordWatch(),
		ObjectType:    &metav1.PartialObjectMetadata{},
		Handler:       cache.ResourceEventHandlerFuncs{},
		Transform: func(object any) (any, error) {
			if record, ok := object.(*metav1.PartialObjectMetadata); ok {
				record.ManagedFields, record.Labels, record.Annotations = nil, nil, nil
			}
			return object, nil
		},
	})
	go informer.RunWithContext(ctx)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, done := watchdog.TurnWithTimeout(ctx, "pod records", trimTimeout)
		defer done()
		var all []metav1.Object
		for _, object := range store.List() {
			if record := object.(metav1.Object); record.GetDeletionTimestamp() == nil {
				all = append(all, record)
			}
		}
		cutoff := time.Now().Add(-t.MaxAge)
		trimmed := surplus(all, cutoff, t.MaxCount)
		for _, record := range firstAfter(trimmed, all, cutoff) {
			if err := t.Client.AnnotatePodRecord(ctx, record, api.EarlierTrimmedAnnotation, "true"); err != nil {
				slog.Warn("cannot note that records are trimmed", "namespace", record.GetNamespace(), "error", err)
			}
		}
		for _, record := range trimmed {
			if err := t.Client.DeletePodRecord(ctx, record); err != nil {
				slog.Warn("cannot trim the records yet", "error", err)
				return
			}
		}
	}, trimInterval)
	return nil
}

func older(a, b metav1.Object) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}

// firstAfter returns the oldest record that stays, for each namespace that loses one before its time.
func firstAfter(trimmed, all []metav1.Object, cutoff time.Time) []metav1.Object {
	lastTrimmed := map[string]metav1.Object{}
	for _, record := range trimmed {
		if !record.GetCreationTimestamp().Time.Before(cutoff) {
			lastTrimmed[record.GetNamespace()] = record
		}
	}
	first := map[string]metav1.Object{}
	for _, record := range all {
		namespace := record.GetNamespace()
		stays := lastTrimmed[namespace] != nil && older(record, lastTrimmed[namespace]) > 0
		if stays && (first[namespace] == nil || older(record, first[namespace]) < 0) {
			first[namespace] = record
		}
	}
	return slices.Collect(maps.Values(first))
}

// surplus returns the records to delete: those made before the cutoff, and then, one at a time, the oldest of
// whichever namespace has the most. So a noisy namespace pushes out only its own.
func surplus(records []metav1.Object, cutoff time.Time, limit int) (surplus []metav1.Object) {
	byNamespace := map[string][]metav1.Object{}
	kept := 0
	for _, record := range records {
		if record.GetCreationTimestamp().Time.Before(cutoff) {
			surplus = append(surplus, record)
		} else {
			byNamespace[record.GetNamespace()] = append(byNamespace[record.GetNamespace()], record)
			kept++
		}
	}
	if kept <= limit {
		return surplus
	}
	queues := slices.Collect(maps.Values(byNamespace))
	for _, queue := range queues {
		slices.SortFunc(queue, older)
	}
	for ; kept > limit; kept-- {
		most := &queues[0]
		for i, queue := range queues {
			if len(queue) > len(*most) || len(queue) == len(*most) && len(queue) > 0 && older(queue[0], (*most)[0]) < 0 {
				most = &queues[i]
			}
		}
		surplus = append(surplus, (*most)[0])
		*most = (*most)[1:]
	}
	return surplus
}
