package watch

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// A watcher that has caught up rests, so that a busy stream goes out in few large writes.
	idlePause = 10 * time.Millisecond
	batchSize = 512
	// bookmarkInterval keeps the cursor of a narrow filter from expiring.
	bookmarkInterval = 10 * time.Second
	// replayMargin covers the time between storing a verdict and publishing it, and clocks that differ.
	replayMargin = 5 * time.Minute
)

// watcher is one stream.
type watcher struct {
	*Service
	filter
	fillGaps bool
	out      func(message any) error // a *WatchResponse, or an entry's encoding of one
}

// send checks the context first, since a send that had to wait may end after the caller's right to it.
func (w *watcher) send(ctx context.Context, response any) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return w.out(response)
}

// follow sends all that comes after a cursor, until the context ends.
func (w *watcher) follow(ctx context.Context, at cursor) error {
	bookmarks := time.NewTicker(bookmarkInterval)
	room := make([]*entry, 0, batchSize)
	defer bookmarks.Stop()
	for bookmark := true; ; {
		b := w.Hub.read(at, room)
		if err := w.deliver(ctx, b, bookmark); err != nil {
			return err
		}
		at, bookmark = b.to, false
		if b.grown == nil {
			continue
		}
		time.Sleep(idlePause)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-bookmarks.C:
			bookmark = true
		case <-b.grown:
		}
	}
}

func (w *watcher) deliver(ctx context.Context, b batch, bookmark bool) error {
	if b.gap != "" {
		since := b.from.at.Add(-replayMargin)
		w.Gaps.WithLabelValues(b.gap).Inc()
		if err := w.send(ctx, &epitaphv1.WatchResponse{Gap: &epitaphv1.Gap{Reason: b.gap, Since: timestamppb.New(since)}}); err != nil {
			return err
		}
		if w.fillGaps {
			if err := w.replay(ctx, since); err != nil {
				return err
			}
		}
	}
	for _, e := range b.entries {
		if w.passes(e.topic) {
			if err := w.send(ctx, &e.response); err != nil {
				return err
			}
		}
	}
	if bookmark || b.gap != "" {
		return w.send(ctx, &epitaphv1.WatchResponse{Cursor: b.to.String()})
	}
	return nil
}
