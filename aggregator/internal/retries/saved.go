package retries

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

const (
	savedKey = "counts.json"
	// saveInterval is how many of its last grants a leader that dies can lose, where their records are lost too.
	saveInterval = 2 * time.Second
	// A cause is no longer saved once it has had no death for savedFor.
	savedFor = 30 * 24 * time.Hour
)

// savedCount is one entry of the ConfigMap, of at most 240 bytes.
type savedCount struct {
	Namespace string `json:"namespace"`
	cause
	Count int   `json:"count"`
	Last  int64 `json:"last"`
}

// Run takes over the counts of earlier leaders, and then keeps its own in the ConfigMap api.RetriesConfigMap, until the
// context ends. Records alone would not do: they can be trimmed or refused, and the pods themselves are often gone.
func (l *Ledger) Run(ctx context.Context, client *apiclient.Client, namespace string) error {
	insist := func(step func() error) {
		_ = wait.PollUntilContextCancel(ctx, 10*time.Second, true, func(context.Context) (bool, error) { // it fails only at the end
			err := step()
			if err != nil && ctx.Err() == nil {
				slog.Warn("cannot keep count of the free retries yet", "error", err)
			}
			return err == nil, nil
		})
	}
	insist(func() error {
		saved, err := client.ConfigMapEntry(ctx, namespace, api.RetriesConfigMap, savedKey)
		l.load(saved)
		return err
	})
	insist(func() error { return client.EachPodRecord(ctx, "", l.restore) })
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if l.unsaved.Swap(false) {
			insist(func() error {
				return client.EnsureConfigMap(ctx, namespace, api.RetriesConfigMap, savedKey, l.encode())
			})
		}
	}, saveInterval)
	return nil
}

func (l *Ledger) encode() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	saved := []savedCount{}
	for entry := range l.counts.All() {
		if time.Since(entry.Value.last) < savedFor {
			saved = append(saved, savedCount{entry.Namespace, entry.Key, entry.Value.total(), entry.Value.last.Unix()})
		}
	}
	slices.SortStableFunc(saved, func(a, b savedCount) int { return cmp.Compare(a.Namespace, b.Namespace) })
	encoded, _ := json.Marshal(saved) // it has no field that can fail
	return string(encoded)
}

// load goes on without counts that it cannot read, since no later try could.
func (l *Ledger) load(encoded string) {
	var saved []savedCount
	if err := json.Unmarshal([]byte(cmp.Or(encoded, "[]")), &saved); err != nil {
		slog.Warn("the free retries are counted from the records alone", "error", fmt.Errorf("read the ConfigMap %s: %w", api.RetriesConfigMap, err))
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range saved {
		counted, known := l.counts.Get(s.Namespace, s.cause)
		counted.saved = s.Count
		if !known {
			counted.last = time.Unix(s.Last, 0)
		}
		l.counts.Set(s.Namespace, s.cause, counted)
	}
}

func (l *Ledger) restore(e *api.PodEpitaph) error {
	r := &e.Record
	job := r.OwnController()
	evicted := slices.Contains([]api.ReasonCode{api.DiskPressureEviction, api.MemoryPressureEviction, api.PIDPressureEviction}, r.ReasonCode)
	free := r.Retryable == api.RetryableTrue || r.Retryable == api.RetryableUnknown && evicted
	if podstate.IsJob(job) && free && !r.Restart {
		l.mu.Lock()
		defer l.mu.Unlock()
		first, code := firstFailure(r.PodUID, r.ReasonCode, r.Follows())
		l.add(e.Namespace, first, causeOf(job.UID, r.Owner, code, r.Started, r.Time.Time), true)
	}
	return nil
}
