// Package digest merges notices into few messages, and delivers each to one receiver at least once.
package digest

import (
	"encoding/json"
	"slices"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// maxBytes bounds the topics' JSON. With one more topic and what has been seen, a book fits a ConfigMap's 1 MiB.
const maxBytes = 512 << 10

// Pace says when a topic's messages are due.
type Pace struct {
	// The first message waits until the topic has been quiet for Wait, and at most ten times as long.
	Wait time.Duration
	// Reminder is the least time between two messages, and how long a topic stays open without news.
	Reminder time.Duration
	// Repeat, if set, replaces the reminders. It is for a receiver that keeps only what it is told again and again.
	Repeat time.Duration
}

// book is all that has come of the stream up to its cursor. Stored in one piece, it lets a new process go on from there.
type book struct {
	Began  time.Time `json:"began"`
	Cursor string    `json:"cursor,omitempty"`
	Seen   seen      `json:"seen"`
	// Topics are in the order in which they are tried.
	Topics []*topic `json:"topics"`

	bytes int
}

type topic struct {
	Message notice.Message `json:"message"`
	// These are by the notifier's clock. Told is zero until the first message.
	Opened time.Time `json:"opened"`
	News   time.Time `json:"news"`
	Told   time.Time `json:"told"`
	Bytes  int       `json:"bytes"`

	rejected time.Time
}

func decode(stored []byte) (*book, error) {
	b := &book{}
	if err := json.Unmarshal(stored, b); err != nil {
		return nil, err
	}
	b.remove(func(t *topic) bool { return t == nil })
	return b, nil
}

func (b *book) encode() []byte {
	encoded, _ := json.Marshal(b) // only a time beyond the year 9999 can fail, and protobuf has none
	return encoded
}

// add counts a notice once. If it comes again in other words, those are kept.
func (b *book) add(n notice.Notice, now time.Time) {
	isNew := b.Seen.add(n.ID)
	i := slices.IndexFunc(b.Topics, func(t *topic) bool { return t.Message.Topic == n.Topic })
	if !isNew && (i < 0 || b.Topics[i].Message.ID != n.ID) {
		return
	}
	if i < 0 {
		i = len(b.Topics)
		b.Topics = append(b.Topics, &topic{Message: notice.Message{Notice: n, First: n.Time}, Opened: now})
	}
	t := b.Topics[i]
	m := &t.Message
	if !isNew || !n.Time.Before(m.Time) { // a replay has no order
		n.Labels = m.Labels // they decide the route, and an alert's identity
		m.Notice = n
	}
	if n.Time.Before(m.First) {
		m.First = n.Time
	}
	if isNew {
		m.Count++
		m.New++
		t.News = now
	}
	encoded, _ := json.Marshal(t)
	b.bytes += len(encoded) - t.Bytes
	t.Bytes = len(encoded)
}

func (b *book) remove(match func(*topic) bool) {
	b.Topics = slices.DeleteFunc(b.Topics, match)
	b.bytes = 0
	for _, t := range b.Topics {
		b.bytes += t.Bytes
	}
}

// full says that the stream must wait.
func (b *book) full() bool { return b.bytes >= maxBytes }

// close removes the topics that have been told and have no news. A full book also gives up its quietest others.
func (b *book) close(pace Pace, now time.Time) {
	b.remove(func(t *topic) bool {
		spaced := pace.Repeat > 0 || now.Sub(t.Told) >= pace.Reminder
		return t.Message.New == 0 && now.Sub(t.News) >= pace.Reminder && spaced
	})
	if !b.full() {
		return
	}
	told := slices.DeleteFunc(slices.Clone(b.Topics), func(t *topic) bool { return t.Message.New > 0 })
	slices.SortStableFunc(told, func(a, b *topic) int { return a.News.Compare(b.News) })
	quietest := told[:(len(told)+1)/2]
	b.remove(func(t *topic) bool { return slices.Contains(quietest, t) })
}

// due has news before repetitions. In a full book, no news waits.
func (b *book) due(pace Pace, now time.Time) []*topic {
	var news, repeated []*topic
	for _, t := range b.Topics {
		switch {
		case t.Message.New > 0 && (b.full() || t.isDue(pace, now)):
			news = append(news, t)
		case pace.Repeat > 0 && t.isDue(pace, now):
			repeated = append(repeated, t)
		}
	}
	return append(news, repeated...)
}

func (t *topic) isDue(pace Pace, now time.Time) bool {
	switch {
	case t.Told.IsZero():
		return now.Sub(t.News) >= pace.Wait || now.Sub(t.Opened) >= 10*pace.Wait
	case pace.Repeat > 0:
		return now.Sub(t.Told) >= pace.Repeat
	}
	return now.Sub(t.Told) >= pace.Reminder
}

// tryLast keeps a message that always fails from holding up the others.
func (b *book) tryLast(t *topic) {
	b.Topics = append(slices.DeleteFunc(b.Topics, func(other *topic) bool { return other == t }), t)
}
