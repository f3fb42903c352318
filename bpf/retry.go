package bpf

import (
	"context"
	"errors"
	"time"
)

// A load parses the kernel's BTF and runs the verifier, so the delay doubles from the first of these to the second.
const firstRetryDelay, maxRetryDelay = 10 * time.Second, 10 * time.Minute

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
// maxRetryDelay, so programs that load and then fail at once also back off.
func (r *Retry) Failed(err error) {
	if !r.loadedAt.IsZero() && time.Since(r.loadedAt) >= maxRetryDelay {
		r.delay = 0
	}
	r.loadedAt = time.Time{}
	r.delay = min(max(2*r.delay, firstRetryDelay), maxRetryDelay)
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
