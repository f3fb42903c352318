package podrecords

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
)

// sweeper deletes the last words that have no record, whoever deleted it. It holds only their names.
//
// An owner reference would leave that to Kubernetes' garbage collector, where every deletion in the cluster would wait behind
// ours. So the sweeper also removes the references that an earlier release set.
type sweeper struct {
	client         *apiclient.Client
	records, words cache.Store
	informer       cache.Controller
}

func newSweeper(client *apiclient.Client, records cache.Store) *sweeper {
	s := &sweeper{client: client, records: records}
	s.words, s.informer = newInformer(client.LastWordsWatch(), &metav1.PartialObjectMetadata{}, func(object runtime.Object) runtime.Object {
		words := object.(*metav1.PartialObjectMetadata)
		name := &metav1.PartialObjectMetadata{ObjectMeta: identity(words)}
		name.OwnerReferences = words.OwnerReferences
		return name
	})
	return s
}

// awaitSync gives up after a while, so that records are trimmed even where last words cannot be listed.
func (s *sweeper) awaitSync(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, trimTimeout)
	defer cancel()
	cache.WaitForCacheSync(ctx.Done(), s.informer.HasSynced)
}

func (s *sweeper) sweep(ctx context.Context) (refusal error) {
	for _, item := range s.words.List() {
		words := item.(*metav1.PartialObjectMetadata)
		var err error
		if _, hasRecord, _ := s.records.Get(words); hasRecord { // both have the same key
			err = s.disown(ctx, words)
		} else if words.DeletionTimestamp == nil {
			err = s.deleteOrphan(ctx, words)
		}
		if isRefusal(err) {
			refusal = err
		} else if err != nil {
			return err
		}
	}
	return refusal
}

// deleteOrphan asks the API server first, since the cache may not show a new record yet.
func (s *sweeper) deleteOrphan(ctx context.Context, words metav1.Object) error {
	record, err := s.client.PodRecord(ctx, words.GetNamespace(), words.GetName())
	if record != nil || err != nil {
		return err
	}
	return s.client.DeleteLastWords(ctx, words)
}

// disown removes the owner references, if any, of the last words that have an object's name.
func (s *sweeper) disown(ctx context.Context, named metav1.Object) error {
	item, exists, _ := s.words.Get(named) // an object always has a key
	if !exists || len(item.(metav1.Object).GetOwnerReferences()) == 0 {
		return nil
	}
	return s.client.DisownLastWords(ctx, named)
}
