package noderecords

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
)

const (
	trimInterval = 5 * time.Second
	// panicAges is how many times as long a panic is kept.
	panicAges = 3
)

// Trimmer keeps the NodeEpitaphs within their bounds.
type Trimmer struct {
	Cache    *kube.Cache
	Writer   *apiclient.Writer
	MaxAge   time.Duration
	MaxCount int
	// BudgetWindow is how long the budget needs the record of an action.
	BudgetWindow time.Duration
}

// Run trims until the context ends.
func (t *Trimmer) Run(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, record := range t.surplus(t.Cache.Records(), time.Now()) {
			if err := t.Writer.DeleteRecord(ctx, record); err != nil {
				slog.Warn("cannot trim the NodeEpitaphs yet", "error", err)
				return
			}
		}
	}, trimInterval)
	return nil
}

func (t *Trimmer) surplus(records []*api.NodeEpitaph, now time.Time) (doomed []*api.NodeEpitaph) {
	ages := func(e *api.NodeEpitaph) time.Duration {
		if e.Record.ReasonCode == api.NodeKernelPanic {
			return panicAges
		}
		return 1
	}
	records = slices.DeleteFunc(records, func(e *api.NodeEpitaph) bool { return e.DeletionTimestamp != nil })
	slices.SortFunc(records, func(a, b *api.NodeEpitaph) int {
		return cmp.Or(cmp.Compare(ages(a), ages(b)), a.Record.Time.Compare(b.Record.Time.Time))
	})
	for _, e := range records {
		r := &e.Record
		needed := r.Outcome == api.OutcomePending || r.Acted != nil && now.Sub(r.Acted.Time) < t.BudgetWindow
		if !needed && (now.Sub(r.Time.Time)/ages(e) > t.MaxAge || len(records)-len(doomed) > t.MaxCount) {
			doomed = append(doomed, e)
		}
	}
	return doomed
}
