package main

import (
	"context"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/cache"

	"epitaph.dev/epitaph/notifier/internal/notice"
	"epitaph.dev/epitaph/notifier/internal/receivers"
)

const (
	// lastWordsTimeout leaves most of a request's time to the receiver, however slow the API server is.
	lastWordsTimeout = 5 * time.Second
	// Replicas share a look-up. It is forgotten before an alert's next repeat, and never stored.
	lastWordsAge, lastWordsKept = 30 * time.Second, 1024
)

type lastWordsReader func(ctx context.Context, namespace, record string) ([]string, error)

// sender implements digest.Receiver. It reads the Secret for each request, so that a new credential needs no restart.
type sender struct {
	receiver      receivers.Receiver
	secret        fs.FS
	readLastWords lastWordsReader
	// reading is held for a batch, so that the next replica finds its last words in known.
	reading *semaphore.Weighted
	known   *cache.LRUExpireCache
	// filter is the last that the Secret had in order. Only the pipeline's own goroutine uses it.
	filter receivers.Filter
}

func newSender(receiver receivers.Receiver, secret fs.FS, read lastWordsReader) *sender {
	return &sender{receiver: receiver, secret: secret, readLastWords: read, reading: semaphore.NewWeighted(1), known: cache.NewLRUExpireCache(lastWordsKept)}
}

// Replicas is 1 while the Secret is wrong, so that Send can say why. It also reads the filter again.
func (s *sender) Replicas() int {
	settings, err := s.receiver.Settings(s.secret)
	if err != nil {
		return 1
	}
	s.filter = settings.Filter
	return settings.Replicas()
}

func (s *sender) Wants(n notice.Notice) bool { return s.filter.Passes(n) }

func (s *sender) Send(ctx context.Context, replica int, batch []notice.Message) error {
	settings, err := s.receiver.Settings(s.secret)
	if err != nil {
		return err
	}
	if settings.LastWords {
		batch = slices.Clone(batch)
		if err := s.addLastWords(ctx, batch); err != nil {
			slog.Warn("sending without last words; they need the component notify-last-words", "error", err)
		}
	}
	return s.receiver.Send(ctx, settings, replica, batch)
}

// addLastWords adds those that it can read in time, and returns the last error.
func (s *sender) addLastWords(ctx context.Context, batch []notice.Message) (last error) {
	ctx, cancel := context.WithTimeout(ctx, lastWordsTimeout)
	defer cancel()
	if err := s.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.reading.Release(1)
	for i, m := range batch {
		if m.Kind != notice.PodDeath || m.Record == "" {
			continue
		}
		key := [3]string{m.Namespace, m.Record, m.ID}
		if lines, isKnown := s.known.Get(key); isKnown {
			batch[i].LastWords = lines.([]string)
			continue
		}
		lines, err := s.readLastWords(ctx, m.Namespace, m.Record)
		if err != nil {
			last = err
			continue
		}
		s.known.Add(key, lines, lastWordsAge)
		batch[i].LastWords = lines
	}
	return last
}
