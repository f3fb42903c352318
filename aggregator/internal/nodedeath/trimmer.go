package nodedeath

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	trimInterval = 5 * time.Second
	trimTimeout  = time.Minute
	// panicAgeFactor is how many times as long as other records a panic is kept.
	panicAgeFactor = 3
)

// Trimmer keeps the NodeEpitaphs within their bounds.
type Trimmer struct {
	Cache    *kube.Cache
	Client   *apiclient.Client
	MaxAge   time.Duration
	MaxCount int
	// BudgetWindow is how long the budget needs the record of an action.
	BudgetWindow time.Duration
}

// Run trims until the context ends.
func (t *Trimmer) Run(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, done := watchdog.TurnWithTimeout(ctx, "node records", trimTimeout)
		defer done()
		for _, record := range t.surplus(t.Cache.NodeRecords(), time.Now()) {
			if err := t.Client.DeleteNodeRecord(ctx, record); err != nil {
				slog.Warn("cannot trim the NodeEpitaphs yet", "error", err)
				return
			}
		}
	}, trimInterval)
	return nil
}

func (t *Trimmer) surplus(records []*api.NodeEpitaph, now time.Time) (surplus []*api.NodeEpitaph) {
	ageFactor := func(e *api.NodeEpitaph) time.Duration {
		if e.Record.ReasonCode == api.NodeKernelPanic {
			return panicAgeFactor
		}
		return 1
	}
	records = slices.DeleteFunc(records, func(e *api.NodeEpitaph) bool { return e.DeletionTimestamp != nil })
	slices.SortFunc(records, func(a, b *api.NodeEpitaph) int {
		return cmp.Or(cmp.Compare(ageFactor(a), ageFactor(b)), a.Record.Time.Compare(b.Record.Time.Time))
	})
	for _, e := range records {
		r := &e.Record
		needed := r.Outcome == api.OutcomePending || r.Acted != nil && now.Sub(r.Acted.Time) < t.BudgetWindow
		if !needed && (now.Sub(r.Time.Time)/ageFactor(e) > t.MaxAge || len(records)-len(surplus) > t.MaxCount) {
			surplus = append(surplus, e)
		}
	}
	return surplus
}
