// Package digest merges notices into few messages, and delivers each to one receiver at least once.
//
// Namespaces share the receiver and the room in the book, and nothing else. They take turns at the first (replica.go),
// and the one that holds the most pays when the second runs out (room.go).
package digest

import (
	"encoding/json"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Pace says when a topic's messages are due.
type Pace struct {
	// The first message waits until the topic has been quiet for Wait, and at most ten times as long.
	Wait time.Duration
	// Reminder is the least time between two messages, and how long a topic stays open without news.
	Reminder time.Duration
	Needs
}

// book is all that has come of the stream up to its cursor. Stored in one piece, it lets a new process go on from there.
type book struct {
	Began  time.Time `json:"began"`
	Cursor string    `json:"cursor,omitempty"`
	Seen   seen      `json:"seen"`
	// Topics are in the order in which they were opened.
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
	// ToldSecondsLeft is that of the last forecast that was sent.
	ToldSecondsLeft int64 `json:"toldSecondsLeft,omitempty"`

	// tries has an entry for each replica that has been asked. It is not stored.
	tries map[*replica]try
	// requests is how many are under way with this topic's message.
	requests int
}

func newBook(now time.Time) *book {
	b := &book{Began: now}
	b.Seen.open()
	return b
}

func decode(stored []byte) (*book, error) {
	b := &book{}
	if err := json.Unmarshal(stored, b); err != nil {
		return nil, err
	}
	b.Seen.open()
	b.remove(func(t *topic) bool { return t == nil })
	return b, nil
}

func (b *book) encode() []byte {
	encoded, _ := json.Marshal(b) // only a time beyond the year 9999 can fail, and protobuf has none
	return encoded
}

// add counts a notice once. If it comes again in other words, those are kept. It reports whether the notice went into a summary.
func (b *book) add(n notice.Notice, pace Pace, now time.Time) (summedUp bool) {
	isNew := b.Seen.add(n.Namespace, n.ID)
	if isNew && n.Code == notice.JobFailed {
		if lead := b.untold(n.Topic); lead != nil {
			lead.Message.Outcome = n.Reason
			b.measure(lead)
			return false
		}
	}
	t := b.find(n.Topic)
	if !isNew && (t == nil || t.Message.ID != n.ID) {
		return false
	}
	if t == nil && b.hasStorm(n.Namespace, pace, now) {
		b.sumUp(notice.Message{Notice: n, First: n.Time, Count: 1, New: 1}, now)
		return true
	}
	if t == nil {
		t = b.open(notice.Message{Notice: n, First: n.Time}, now)
	}
	m := &t.Message
	later := n.Follows == m.Follows && !n.Time.Before(m.Time) // a replay has no order
	if !isNew || later || m.Follows && !n.Follows {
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
	b.measure(t)
	return false
}

// find returns nil for a topic that is not open.
func (b *book) find(key notice.Topic) *topic {
	for _, t := range b.Topics {
		if t.Message.Topic == key {
			return t
		}
	}
	return nil
}

// untold returns an owner's topic of deaths whose first message is not yet on its way, or nil.
func (b *book) untold(key notice.Topic) *topic {
	for _, t := range b.Topics {
		if t.Message.SameOwner(key) && t.Message.Code != notice.JobFailed && t.Told.IsZero() && t.requests == 0 {
			return t
		}
	}
	return nil
}

func (b *book) open(m notice.Message, now time.Time) *topic {
	t := &topic{Message: m, Opened: now}
	b.Topics = append(b.Topics, t)
	return t
}

func (b *book) measure(t *topic) {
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

// close removes the topics that have been told and have no news.
func (b *book) close(pace Pace, now time.Time) {
	b.remove(func(t *topic) bool {
		if t.Message.New > 0 || now.Sub(t.News) < pace.Reminder {
			return false
		}
		return pace.Repeat > 0 || now.Sub(t.Told) >= pace.Reminder
	})
}

// due returns the topics that have a message. For a receiver that needs repeats, that is all which have had their first.
func (b *book) due(pace Pace, isUrgent func(*topic) bool, now time.Time) (due []*topic) {
	for _, t := range b.Topics {
		repeated := pace.Repeat > 0 && !t.Told.IsZero()
		if repeated || t.Message.New > 0 && (t.hasWaited(pace, now) || isUrgent(t)) {
			due = append(due, t)
		}
	}
	return due
}

// waiting counts the notices that have yet to be told.
func (b *book) waiting() (count int) {
	for _, t := range b.Topics {
		count += t.Message.New
	}
	return count
}

func (t *topic) hasWaited(pace Pace, now time.Time) bool {
	switch {
	case t.Told.IsZero():
		return now.Sub(t.News) >= pace.Wait || now.Sub(t.Opened) >= 10*pace.Wait
	case t.Message.SecondsLeft != nil && *t.Message.SecondsLeft < t.ToldSecondsLeft/2:
		return true
	case t.Message.IsSummary(): // its news is of owners that have had no message
		return now.Sub(t.Told) >= min(pace.Reminder, stormWindow)
	}
	return now.Sub(t.Told) >= pace.Reminder
}

// told notes that a message needs no further try. Deaths that came while it was on its way are still news. It reports
// whether the message had news.
func (t *topic) told(sent notice.Message, now time.Time) bool {
	before := t.Message.New
	t.Message.New = min(before, t.Message.Count-sent.Count)
	t.Told = now
	t.ToldSecondsLeft = ptr.Deref(sent.SecondsLeft, 0)
	return t.Message.New < before
}
