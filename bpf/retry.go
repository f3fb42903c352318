package bpf

import (
	"context"
	"errors"
	"time"

	"epitaph.dev/epitaph/internal/timers"
)

// loadBackoff is long, since a load parses the kernel's BTF and runs the verifier.
var loadBackoff = timers.Backoff{First: 10 * time.Second, Longest: 10 * time.Minute}

// Retry says when to load programs again after they failed to load, attach or be read. The zero value is due at once.
type Retry struct {
	delay       time.Duration
	next        time.Time
	loadedAt    time.Time // zero while the programs are not loaded
	unsupported bool
}

// Due reports whether to load now.
func (r *Retry) Due() bool { return !r.unsupported && !time.Now().Before(r.next) }

// Loaded records a successful load.
func (r *Retry) Loaded() { r.loadedAt = time.Now() }

// Failed schedules the next load, or none after ErrUnsupported. The delay starts over only if the programs ran for
// the longest one, so programs that load and then fail at once also back off.
func (r *Retry) Failed(err error) {
	if !r.loadedAt.IsZero() && time.Since(r.loadedAt) >= loadBackoff.Longest {
		r.delay = 0
	}
	r.loadedAt = time.Time{}
	r.delay = loadBackoff.After(r.delay)
	r.next = time.Now().Add(r.delay)
	r.unsupported = errors.Is(err, ErrUnsupported)
}

// Wait returns when a load is due, or when the context ends.
func (r *Retry) Wait(ctx context.Context) {
	if r.unsupported {
		<-ctx.Done()
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(r.next)):
	}
}
