package podrecords

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/lru"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// A record with last words leaves this much of its room to them, so that the two take no more than a record alone may.
const maxLastWordsBytes, lastWordsMetadataBytes = 2048, 800

// A namespace's choice is remembered for a moment, so that a storm asks once.
const maxNamespaces, optOutAge = 1024, 5 * time.Second

// An owner's pods get last words for wordsAtOnce deaths, and then for wordsPerSecond. Each costs a request, and a storm's
// are much alike.
const wordsAtOnce, wordsPerSecond, maxOwners = 100, 1, 10_000

// LastWordsPolicy decides which deaths get their last words stored.
type LastWordsPolicy struct {
	namespaces *cache.LRUExpireCache // whether each allows them

	mu     sync.Mutex
	owners *lru.Cache // a *rate.Limiter, by namespace and UID, since an owner reference can name any UID
}

// NewLastWordsPolicy returns one that knows no namespace yet.
func NewLastWordsPolicy() *LastWordsPolicy {
	return &LastWordsPolicy{namespaces: cache.NewLRUExpireCache(maxNamespaces), owners: lru.New(maxOwners)}
}

// withinRate counts a death. owner may be nil.
func (p *LastWordsPolicy) withinRate(namespace string, owner *api.Owner) bool {
	if owner == nil {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key := namespace + "/" + string(owner.UID)
	limiter, known := p.owners.Get(key)
	if !known {
		limiter = rate.NewLimiter(wordsPerSecond, wordsAtOnce)
		p.owners.Add(key, limiter)
	}
	return limiter.(*rate.Limiter).Allow()
}

// allowedIn is false with an error.
func (p *LastWordsPolicy) allowedIn(ctx context.Context, client *apiclient.Client, name string) (bool, error) {
	if allowed, ok := p.namespaces.Get(name); ok {
		return allowed.(bool), nil
	}
	namespace, err := client.Namespace(ctx, name)
	if err != nil {
		return false, err
	}
	allowed := !api.RefusesLastWords(namespace)
	p.namespaces.Add(name, allowed, optOutAge)
	return allowed, nil
}

// SaveWithLastWords is Save, and also stores the words, if there are any and the policy allows.
func (s *Store) SaveWithLastWords(ctx context.Context, pod *corev1.Pod, record api.PodRecord, words *api.LastWords) error {
	if words == nil || s.LastWords == nil || !s.LastWords.withinRate(pod.Namespace, record.Owner) {
		return s.Save(ctx, pod, record)
	}
	allowed, err := s.LastWords.allowedIn(ctx, s.Client, pod.Namespace)
	if s.unlessRefused(pod, err) != nil {
		return err
	}
	record.HasLastWords = allowed
	saved, err := s.save(ctx, pod, record)
	if saved == nil || !allowed || saved.Record.End != nil { // a crash loop keeps the words of its crash
		return err
	}
	// They get no owner reference: Kubernetes' garbage collector has one slow queue for the whole cluster. The Trimmer deletes them.
	err = s.Client.StoreLastWords(ctx, &api.PodLastWords{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: saved.Name},
		Words:      fitWords(*words),
	})
	return s.unlessRefused(pod, err)
}

// fitWords drops lines from the middle of the longer part, so that the head of a trace and the end both stay.
func fitWords(w api.LastWords) api.LastWords {
	const gap = "…"
	for {
		if encodedBytes(w) <= maxLastWordsBytes {
			return w
		}
		if w.MillisecondsBefore != nil { // they would no longer match the lines
			w.MillisecondsBefore = nil
			continue
		}
		part := &w.Log
		if encodedBytes(w.Message) > encodedBytes(w.Log) {
			part = &w.Message
		}
		if *part == nil { // JSON takes six bytes for each "<"
			w.Headline = ""
			return w
		}
		lines := slices.DeleteFunc(slices.Clone(*part), func(line string) bool { return line == gap })
		if len(lines) <= 1 {
			*part = nil
			continue
		}
		middle := (len(lines) - 1) / 2
		lines[middle] = gap
		*part = lines
	}
}

func encodedBytes[T api.LastWords | []string](value T) int {
	encoded, _ := json.Marshal(value) // it has no field that can fail
	return len(encoded)
}
