// Package watchdog tells when one of a program's loops is stuck, which fails /healthz.
//
// A loop marks each turn of its work, and not its waits, so an idle program needs no timer. A turn that asks the API
// server must have a deadline, and is stuck only if it outlives that. So an outage of the API server fails nothing.
package watchdog

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Grace is how long a turn may overrun its deadline, or take where it has none. It allows for a starved process and a
// slow disk, where a restart would lose more than it gained.
const Grace = 5 * time.Minute

// Watchdog holds one entry for each turn that is under way.
type Watchdog struct {
	mu    sync.Mutex
	turns map[*turn]struct{}
}

type turn struct {
	loop           string
	began, stuckAt time.Time
}

type contextKey struct{}

// New returns a watchdog, and a context under which loops report to it.
func New(ctx context.Context) (*Watchdog, context.Context) {
	w := &Watchdog{turns: map[*turn]struct{}{}}
	return w, context.WithValue(ctx, contextKey{}, w)
}

// Turn marks a turn that waits for nothing outside the node. Call done at its end.
func Turn(ctx context.Context, loop string) (done func()) { return begin(ctx, loop, 0) }

// TurnWithTimeout is context.WithTimeout for a turn that waits for the network. Call done at its end.
func TurnWithTimeout(ctx context.Context, loop string, timeout time.Duration) (_ context.Context, done func()) {
	end := begin(ctx, loop, timeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return ctx, func() {
		cancel()
		end()
	}
}

func begin(ctx context.Context, loop string, timeout time.Duration) (end func()) {
	w, watched := ctx.Value(contextKey{}).(*Watchdog)
	if !watched {
		return func() {}
	}
	now := time.Now()
	t := &turn{loop: loop, began: now, stuckAt: now.Add(timeout + Grace)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.turns[t] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.turns, t)
	}
}

// Check names a loop that is stuck, or returns nil.
func (w *Watchdog) Check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	for t := range w.turns {
		if now.After(t.stuckAt) {
			return fmt.Errorf("the loop %q has been stuck for %s", t.loop, now.Sub(t.began).Round(time.Second))
		}
	}
	return nil
}
