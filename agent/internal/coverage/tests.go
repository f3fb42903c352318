package coverage

import (
	"maps"
	"math/rand/v2"
	"time"
)

const (
	// A test is repeated, at a pause that doubles from firstPause, until it has come by every path.
	firstPause = 2 * time.Second
	// testInterval is how often a path that works is tested again.
	testInterval = time.Hour
	// A proof lapses when the next test has gone unanswered for this long.
	lapseAfter = 2 * time.Minute
)

// Tests schedules a channel's tests, and knows by which paths they have come. The zero value is ready.
type Tests[Path comparable] struct {
	began, next time.Time
	// changed says that there is a new path.
	changed bool
	pause   time.Duration
	// tokens are those sent since the round began. An answer may be slower than the next try.
	first, last uint64
	// confirmed has an entry for each path that is expected.
	confirmed map[Path]time.Time
}

// Expect sets the paths. A new one begins a round of tests.
func (t *Tests[Path]) Expect(paths []Path) {
	confirmed := make(map[Path]time.Time, len(paths))
	for _, path := range paths {
		at, known := t.confirmed[path]
		if !known {
			t.changed = true
		}
		confirmed[path] = at
	}
	t.confirmed = confirmed
}

// Forget ends the proof of the paths that match. The next call of Expect finds them new.
func (t *Tests[Path]) Forget(match func(Path) bool) {
	maps.DeleteFunc(t.confirmed, func(path Path, _ time.Time) bool { return match(path) })
}

// Hurry ends the pause, for when an aggregator has become able to answer.
func (t *Tests[Path]) Hurry() {
	t.next = time.Time{}
	t.pause = firstPause
}

// Due returns the token of a test that should be sent now.
func (t *Tests[Path]) Due(now time.Time) (token uint64, due bool) {
	if t.changed || now.Sub(t.began) >= testInterval {
		for path := range t.confirmed {
			if !t.Proven(path, now) { // or the new round would give it a new term
				t.confirmed[path] = time.Time{}
			}
		}
		t.began = now
		t.last = rand.Uint64N(1 << 62) //nolint:gosec // it only pairs the answer
		t.first, t.changed = t.last+1, false
		t.Hurry()
	}
	if !t.waiting() || now.Before(t.next) {
		return 0, false
	}
	t.next = now.Add(t.pause)
	t.pause = 2 * t.pause
	t.last++
	return t.last, true
}

// waiting reports whether this round has a path without an answer.
func (t *Tests[Path]) waiting() bool {
	for _, at := range t.confirmed {
		if at.Before(t.began) {
			return true
		}
	}
	return false
}

// Confirm takes an aggregator's word that a test has come.
func (t *Tests[Path]) Confirm(path Path, token uint64, now time.Time) {
	if _, expected := t.confirmed[path]; expected && token >= t.first && token <= t.last && !t.changed {
		t.confirmed[path] = now
	}
}

// Proven reports whether a path has a valid proof.
func (t *Tests[Path]) Proven(path Path, now time.Time) bool {
	at := t.confirmed[path]
	return !at.IsZero() && (!at.Before(t.began) || now.Sub(t.began) <= lapseAfter)
}
