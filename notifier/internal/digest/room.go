package digest

import (
	"cmp"
	"slices"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

const (
	// maxBytes bounds the topics' JSON. With one more topic and maxSeenBytes, a book fits a ConfigMap's 1 MiB.
	maxBytes = 640 << 10
	// From crowdedBytes on, the largest namespaces' messages go early, so that they can be forgotten and need no summary.
	crowdedBytes = maxBytes * 3 / 4
	stormWindow  = 10 * time.Minute
)

func (b *book) full() bool { return b.bytes >= maxBytes }

// hasStorm says that a namespace may open no further topic for now. Nodes count as one namespace.
func (b *book) hasStorm(namespace string, pace Pace, now time.Time) bool {
	if pace.Storm == 0 {
		return false
	}
	opened := 0
	for _, t := range b.Topics {
		if t.Message.Namespace == namespace && !t.Message.IsSummary() && now.Sub(t.Opened) < stormWindow {
			opened++
		}
	}
	return opened >= pace.Storm
}

// sumUp adds a message's news to its summary.
func (b *book) sumUp(m notice.Message, now time.Time) {
	t := b.find(m.Summary())
	if t == nil {
		t = b.open(notice.Message{Notice: notice.Notice{Topic: m.Summary()}}, now)
	}
	t.Message.Absorb(m)
	t.News = now
	b.measure(t)
}

// surplus is how many bytes each namespace holds beyond its first topic and its summaries. It also returns the most of those.
func (b *book) surplus() (bytes map[string]int, most int) {
	bytes = map[string]int{}
	for _, t := range b.Topics {
		if t.Message.IsSummary() {
			continue
		}
		sum, isFurther := bytes[t.Message.Namespace]
		if isFurther {
			sum += t.Bytes
		}
		bytes[t.Message.Namespace] = sum
		most = max(most, sum)
	}
	return bytes, most
}

// urgency returns a test for the topics whose news must not wait, since they may be the next to go. A reminder goes early
// only in a full book.
func (b *book) urgency() func(*topic) bool {
	if b.bytes < crowdedBytes {
		return func(*topic) bool { return false }
	}
	surplus, most := b.surplus()
	full := b.full()
	return func(t *topic) bool {
		isLarge := 2*surplus[t.Message.Namespace] >= most
		return isLarge && !t.Message.IsSummary() && (t.Told.IsZero() || full)
	}
}

// nextToGo picks among the topics of the namespace with the largest surplus: one without news if it can, and the quietest.
// Only if no namespace has a surplus does it pick among all. It returns nil if it must wait for an answer.
func (b *book) nextToGo() *topic {
	surplus, most := b.surplus()
	candidates := slices.DeleteFunc(slices.Clone(b.Topics), func(t *topic) bool {
		m := &t.Message
		switch {
		case m.New > 0 && t.requests > 0: // its news would be told twice
			return true
		case most > 0:
			return m.IsSummary() || surplus[m.Namespace] < most
		}
		return m.Topic == m.Summary()
	})
	if len(candidates) == 0 {
		return nil
	}
	return slices.MinFunc(candidates, func(a, b *topic) int {
		return cmp.Or(min(a.Message.New, 1)-min(b.Message.New, 1), a.News.Compare(b.News))
	})
}

// makeRoom removes topics from a full book. One with news goes into its summary, or, if the stream can wait, stays and
// leaves the book full. It returns how many notices it has summed up.
func (b *book) makeRoom(streamCanWait bool, now time.Time) (summedUp int) {
	for b.full() {
		next := b.nextToGo()
		if next == nil || next.Message.New > 0 && streamCanWait {
			break
		}
		b.remove(func(t *topic) bool { return t == next })
		if next.Message.New == 0 {
			continue
		}
		b.sumUp(next.Message, now)
		if !next.Message.IsSummary() {
			summedUp += next.Message.New
		}
	}
	return summedUp
}

// patience limits how long a full book holds up the stream, which has everybody's news: for 30 s on end, and a tenth of
// the time in the long run. That lets a quick receiver have a message for each owner in a burst, and a slow one delay nobody.
type patience struct {
	// regained is when all of it is back.
	regained time.Time
}

const longestHold, holdShare = 30 * time.Second, 10

func (p *patience) isLeft(now time.Time) bool {
	return p.regained.Sub(now) < (holdShare-1)*longestHold
}

func (p *patience) spend(from, to time.Time) {
	if p.regained.Before(from) {
		p.regained = from
	}
	p.regained = p.regained.Add(holdShare * to.Sub(from))
}
