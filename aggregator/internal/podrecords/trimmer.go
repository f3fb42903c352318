package podrecords

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	// trimInterval is how long the records can be over their bounds.
	trimInterval = 5 * time.Second
	trimTimeout  = time.Minute
	// foldTimeout is how long the API server may take over a fold. A new leader waits that out before it reads the records, since
	// it would otherwise fold again what the last leader's last write is about to count.
	foldTimeout = 10 * time.Second
)

// Trimmer keeps the PodEpitaphs within their bounds, and deletes the last words of those that are gone.
type Trimmer struct {
	Client   *apiclient.Client
	MaxAge   time.Duration
	MaxCount int
	// Lost counts by LossCauses.
	Lost *prometheus.CounterVec

	records cache.Store
	sweeper *sweeper
	// A plan must see every earlier fold. unsure is one whose write got no answer, and replaced are the holders as they were
	// before their writes, for as long as the cache still shows them.
	unsure   *fold
	replaced []*entry
}

// Run trims until the context ends.
func (t *Trimmer) Run(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(foldTimeout):
	}
	var running sync.WaitGroup
	defer running.Wait()
	records, recordInformer := newInformer(t.Client.PodRecordWatch(), &api.PodEpitaph{}, entryOf)
	t.records = records
	t.sweeper = newSweeper(t.Client, records)
	running.Go(func() { recordInformer.RunWithContext(ctx) })
	running.Go(func() { t.sweeper.informer.RunWithContext(ctx) })
	if !cache.WaitForCacheSync(ctx.Done(), recordInformer.HasSynced) {
		return nil
	}
	t.sweeper.awaitSync(ctx)
	running.Go(func() { repeat(ctx, "last words", t.sweeper.sweep) })
	repeat(ctx, "pod records", t.trim)
	return nil
}

func newInformer(source apiclient.Watch, example runtime.Object, shrink func(runtime.Object) runtime.Object) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: source.Shrunk(shrink),
		ObjectType:    example,
		Handler:       cache.ResourceEventHandlerFuncs{},
		Transform: func(item any) (any, error) {
			if object, ok := item.(runtime.Object); ok {
				return shrink(object), nil
			}
			return item, nil
		},
	})
}

func repeat(ctx context.Context, what string, turn func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		turnCtx, done := watchdog.TurnWithTimeout(ctx, what, trimTimeout)
		defer done()
		if err := turn(turnCtx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot trim the "+what+" yet", "error", err)
		}
	}, trimInterval)
}

func (t *Trimmer) trim(ctx context.Context) error {
	current, foldErr := t.seesAllFolds(ctx)
	var all []*entry
	for _, item := range t.records.List() {
		all = append(all, item.(*entry))
	}
	maxCount := t.MaxCount
	if !current {
		maxCount = len(all)
	}
	p := makePlan(all, time.Now(), t.MaxAge, maxCount)

	var folded []*entry
	for _, f := range p.folds {
		err := t.write(ctx, f)
		switch {
		case err == nil:
			folded = append(folded, f.victims...)
		case errors.Is(err, errNotKept):
			slog.Warn("cannot keep the counts of trimmed records", "namespace", f.holder.Namespace, "error", err)
			p.dropped = append(p.dropped, f.victims...)
		case apiclient.IgnoreStale(err) != nil:
			foldErr = err
		}
		if t.unsure != nil {
			break
		}
	}
	if err := t.noteLosses(ctx, all, p, folded); err != nil {
		return errors.Join(foldErr, err, t.delete(ctx, p.expired, ""))
	}
	return errors.Join(foldErr, t.delete(ctx, folded, lostRepeat), t.delete(ctx, p.dropped, lostTrimmed), t.delete(ctx, p.expired, ""))
}

// seesAllFolds repeats a write that got no answer. That is safe, since only one can follow on the holder's version.
func (t *Trimmer) seesAllFolds(ctx context.Context) (bool, error) {
	if t.unsure != nil {
		if err := t.write(ctx, t.unsure); t.unsure != nil {
			return false, err
		}
	}
	t.replaced = slices.DeleteFunc(t.replaced, func(old *entry) bool {
		cached, exists, _ := t.records.Get(old) // an entry always has a key
		return !exists || cached.(*entry).ResourceVersion != old.ResourceVersion
	})
	return len(t.replaced) == 0, nil
}

var errNotKept = errors.New(`a policy refuses the field "trimmed", or the CRD lacks it`)

func (t *Trimmer) write(ctx context.Context, f *fold) error {
	stored, err := t.Client.SetTrimmed(ctx, f.holder, f.trimmed(), foldTimeout)
	t.unsure = nil
	switch {
	case err == nil && stored.Trimmed == nil:
		return errNotKept
	case apiclient.IgnoreStale(err) == nil:
		t.replaced = append(t.replaced, f.holder)
	case isRefusal(err):
		return errors.Join(errNotKept, err)
	default:
		t.unsure = f
	}
	return err
}

// noteLosses sees to it that a namespace which has lost deaths has a record that says so, before the others are deleted.
func (t *Trimmer) noteLosses(ctx context.Context, all []*entry, p plan, folded []*entry) error {
	leaving := sets.New(slices.Concat(p.expired, p.dropped, folded)...)
	lostUntil := map[string]time.Time{}
	for _, e := range slices.Concat(p.dropped, folded) {
		lostUntil[e.Namespace] = latest(lostUntil[e.Namespace], e.lostUntil)
	}
	for _, e := range p.dropped {
		lostUntil[e.Namespace] = latest(lostUntil[e.Namespace], e.storedAt)
	}
	newest := map[string]*entry{}
	for _, e := range all {
		stays := !leaving.Has(e) && e.DeletionTimestamp == nil
		switch {
		case !stays:
		case !e.lostUntil.Before(lostUntil[e.Namespace]):
			delete(lostUntil, e.Namespace)
		case newest[e.Namespace] == nil || older(e, newest[e.Namespace]) > 0:
			newest[e.Namespace] = e
		}
	}
	for namespace, until := range lostUntil {
		if newest[namespace] == nil {
			continue
		}
		err := t.Client.AnnotatePodRecord(ctx, newest[namespace], api.EarlierTrimmedAnnotation, until.UTC().Format(time.RFC3339))
		if err != nil && (apierrors.IsNotFound(err) || !isRefusal(err)) { // a policy must not keep the records from their bound
			return err
		}
	}
	return nil
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// delete leaves a record that has changed since the plan. cause is empty for one that has had its time.
func (t *Trimmer) delete(ctx context.Context, records []*entry, cause string) (refusal error) {
	for _, e := range records {
		err := t.sweeper.disown(ctx, e)
		if err == nil || isRefusal(err) {
			err = t.Client.DeletePodRecord(ctx, e)
		}
		switch {
		case err == nil && cause != "":
			t.Lost.WithLabelValues(cause).Inc()
		case apiclient.IgnoreStale(err) == nil:
		case isRefusal(err):
			refusal = err
		default:
			return err
		}
	}
	return refusal
}
