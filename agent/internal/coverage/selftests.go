package coverage

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"epitaph.dev/epitaph/internal/timers"
)

// testBackoff spaces the tests, which are repeated until every path has confirmed one.
var testBackoff = timers.Backoff{First: 2 * time.Second, Longest: testInterval}

const (
	// testInterval is how often a path that works is tested again.
	testInterval = time.Hour
	// A path stops being proven when a new round has gone unconfirmed for this long.
	expireAfter = 2 * time.Minute
)

// SelfTests schedules a channel's test messages, and records which paths to the aggregators have delivered one. A round
// of tests begins each testInterval, and whenever there is a new path. The zero value is ready.
type SelfTests[Path comparable] struct {
	began      time.Time // of this round
	next       time.Time // when the next test is due
	roundDue   bool
	retryDelay time.Duration
	// The tokens sent in this round. Any of them counts, since a confirmation may be slower than the next try.
	first, last uint64
	// confirmed has an entry for each expected path: when it last delivered a test.
	confirmed map[Path]time.Time
}

// Expect sets the paths. A new one begins a round of tests.
func (t *SelfTests[Path]) Expect(paths []Path) {
	confirmed := make(map[Path]time.Time, len(paths))
	for _, path := range paths {
		at, known := t.confirmed[path]
		if !known {
			t.roundDue = true
		}
		confirmed[path] = at
	}
	t.confirmed = confirmed
}

// Forget discards the confirmations of the paths that match. The next call of Expect treats them as new.
func (t *SelfTests[Path]) Forget(match func(Path) bool) {
	maps.DeleteFunc(t.confirmed, func(path Path, _ time.Time) bool { return match(path) })
}

// RetryNow resets the back-off. Call it when an aggregator has connected, and so can confirm a test.
func (t *SelfTests[Path]) RetryNow() {
	t.next = time.Time{}
	t.retryDelay = 0
}

// Retest makes the next call of Due begin a round.
func (t *SelfTests[Path]) Retest() { t.roundDue = true }

// Tested reports whether a path has confirmed this very round, and no other is due.
func (t *SelfTests[Path]) Tested(path Path) bool {
	at := t.confirmed[path]
	return !t.roundDue && !at.IsZero() && !at.Before(t.began)
}

// Paths returns those that are expected.
func (t *SelfTests[Path]) Paths() []Path { return slices.Collect(maps.Keys(t.confirmed)) }

// Due returns the token of a test that should be sent now.
func (t *SelfTests[Path]) Due(now time.Time) (token uint64, due bool) {
	if t.roundDue || now.Sub(t.began) >= testInterval {
		for path := range t.confirmed {
			if !t.Proven(path, now) { // or the new round would make it proven for another expireAfter
				t.confirmed[path] = time.Time{}
			}
		}
		t.began = now
		t.last = rand.Uint64N(1 << 62) //nolint:gosec // it only matches a confirmation to its test
		t.first = t.last + 1
		t.roundDue = false
		t.RetryNow()
	}
	if !t.Waiting() || now.Before(t.next) {
		return 0, false
	}
	t.retryDelay = testBackoff.After(t.retryDelay)
	t.next = now.Add(t.retryDelay)
	t.last++
	return t.last, true
}

// Waiting reports whether a path has yet to confirm this round.
func (t *SelfTests[Path]) Waiting() bool {
	for _, at := range t.confirmed {
		if at.Before(t.began) {
			return true
		}
	}
	return false
}

// Confirm records that an aggregator has received a test by a path.
func (t *SelfTests[Path]) Confirm(path Path, token uint64, now time.Time) {
	_, expected := t.confirmed[path]
	inThisRound := token >= t.first && token <= t.last && !t.roundDue
	if expected && inThisRound {
		t.confirmed[path] = now
	}
}

// Proven reports whether a path has confirmed this round, or the last one while this one is younger than expireAfter.
func (t *SelfTests[Path]) Proven(path Path, now time.Time) bool {
	at := t.confirmed[path]
	if at.IsZero() {
		return false
	}
	return !at.Before(t.began) || now.Sub(t.began) <= expireAfter
}
