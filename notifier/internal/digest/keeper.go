package digest

import (
	"context"
	"time"
)

// saveInterval only limits how much of the stream a new process reads again.
const saveInterval = 5 * time.Minute

// Store keeps one book. Load returns nil where there is none yet.
type Store interface {
	Load(context.Context) ([]byte, error)
	Save(context.Context, []byte) error
}

// keeper stores the book in the background, so that a slow API server delays no message.
type keeper struct {
	// results has one for each write. At most one is under way.
	results chan error
	writing bool
	// told is when news was first told that is not stored yet.
	told time.Time
	// The next write is due at dueAt, and after a failure it waits until notBefore.
	dueAt, notBefore time.Time
}

func (k *keeper) noteTold(now time.Time) {
	if k.told.IsZero() {
		k.told = now
	}
}

// isDue lets a run of requests go on for one round, so that they share a write.
func (k *keeper) isDue(sending bool, now time.Time) bool {
	if k.writing || now.Before(k.notBefore) {
		return false
	}
	hasTold := !k.told.IsZero() && (!sending || now.Sub(k.told) >= roundInterval)
	return hasTold || !now.Before(k.dueAt)
}

func (k *keeper) begin(ctx context.Context, store Store, state []byte, now time.Time) {
	k.writing, k.told = true, time.Time{}
	k.dueAt = now.Add(saveInterval)
	go func() { k.results <- save(ctx, store, state) }()
}

func (k *keeper) finish(err error, now time.Time) {
	k.writing = false
	if err != nil {
		k.dueAt, k.notBefore = now, now.Add(requestTimeout)
	}
}

// save goes on during a shutdown.
func save(ctx context.Context, store Store, state []byte) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return store.Save(ctx, state)
}
