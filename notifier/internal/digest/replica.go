package digest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/notifier/internal/notice"
)

// failureBackoff is the pause after a failure.
var failureBackoff = timers.Backoff{First: time.Second, Longest: time.Minute}

// replica decides what one address gets next. It has one request under way at most, and no other replica waits for that.
//
// A failure may be the message's fault, so it pauses only the retries of that message's namespace. What has not failed
// goes at once, unless the replica itself has asked for a pause.
type replica struct {
	index   int
	sending bool
	quiet   pause
	// lines has an entry for each namespace that has had a turn, while it has a topic.
	lines map[string]line
	turns int
	// taken counts the requests that succeeded.
	taken int
}

// label counts from 1, as the lines in the Secret do.
func (r *replica) label() string { return strconv.Itoa(r.index + 1) }

// line is a namespace's standing with one replica.
type line struct {
	lastTurn int
	retries  pause
}

// try is how a topic last fared with one replica.
type try struct {
	at     time.Time
	failed bool
	// alone keeps it out of batches, from when one was rejected until it is taken.
	alone bool
	// rejected is set by the first rejection, when the replica had taken takenBefore requests.
	rejected    bool
	takenBefore int
	// givenUp is the Count of the message that was given up. Only further news is tried again.
	givenUp int
}

type pause struct {
	length time.Duration
	until  time.Time
}

func (p *pause) holds(now time.Time) bool { return now.Before(p.until) }

// extend begins the next pause, unless one still holds.
func (p *pause) extend(now time.Time) {
	if !p.holds(now) {
		p.length = failureBackoff.After(p.length)
		p.until = now.Add(p.length)
	}
}

// request has copies of its topics' messages, which can change while it is under way.
type request struct {
	replica  *replica
	topics   []*topic
	messages []notice.Message
	err      error
}

// next begins a request with some of the topics that are due, or returns nil.
func (r *replica) next(due []*topic, pace Pace, now time.Time) *request {
	if r.sending || r.quiet.holds(now) {
		return nil
	}
	topics := r.inTurn(slices.DeleteFunc(slices.Clone(due), func(t *topic) bool { return !r.wants(t, pace, now) }))
	if len(topics) == 0 {
		return nil
	}
	first := topics[0]
	topics = slices.DeleteFunc(topics, func(t *topic) bool { return t != first && !r.mayShare(first, t) })
	q := &request{replica: r, topics: topics[:min(len(topics), max(pace.Batch, 1))]}
	for _, t := range q.topics {
		m := t.Message
		m.OpenUntil = t.News.Add(pace.Reminder)
		q.messages = append(q.messages, m)
		t.requests++
		r.turns++
		r.lines[m.Namespace] = line{lastTurn: r.turns, retries: r.lines[m.Namespace].retries}
	}
	r.sending = true
	return q
}

func (r *replica) wants(t *topic, pace Pace, now time.Time) bool {
	last := t.tries[r]
	switch {
	case last.failed:
		return !now.Before(r.lines[t.Message.Namespace].retries.until)
	case last.givenUp == t.Message.Count:
		return false
	case pace.Repeat > 0: // all repeats are due at once, so that they share their requests
		return last.at.Before(now.Truncate(pace.Repeat))
	}
	return true
}

// mayShare keeps a message that may have spoiled a batch from spoiling another for others.
func (r *replica) mayShare(a, b *topic) bool {
	ofA, ofB := a.tries[r], b.tries[r]
	switch {
	case ofA.alone || ofB.alone:
		return false
	case ofA.failed || ofB.failed:
		return ofA.failed && ofB.failed && a.Message.Namespace == b.Message.Namespace
	}
	return true
}

// inTurn has each namespace's first topic before any one's second. A namespace's turn comes the sooner the longer ago its
// last one was, and so does a topic's within it.
func (r *replica) inTurn(topics []*topic) []*topic {
	waitsSince := func(t *topic) time.Time {
		if at := t.tries[r].at; !at.IsZero() {
			return at
		}
		return t.Opened
	}
	slices.SortStableFunc(topics, func(a, b *topic) int { return waitsSince(a).Compare(waitsSince(b)) })

	type place struct {
		topic          *topic
		rank, lastTurn int
	}
	places := make([]place, len(topics))
	ahead := map[string]int{}
	for i, t := range topics {
		namespace := t.Message.Namespace
		places[i] = place{t, ahead[namespace], r.lines[namespace].lastTurn}
		ahead[namespace]++
	}
	slices.SortStableFunc(places, func(a, b place) int { return cmp.Or(a.rank-b.rank, a.lastTurn-b.lastTurn) })
	for i, p := range places {
		topics[i] = p.topic
	}
	return topics
}

// finish takes a request's answer, and returns its result, which holds for each of its messages.
func (r *replica) finish(q *request, pace Pace, now time.Time) (result string) {
	r.sending = false
	result = r.resultOf(q)
	if result == resultSent {
		r.taken++
	}
	r.keepQuiet(q.err, pace, now)
	for i, t := range q.topics {
		t.requests--
		if t.tries == nil {
			t.tries = map[*replica]try{}
		}
		last, line := t.tries[r], r.lines[t.Message.Namespace]
		rejected := errors.Is(q.err, ErrRejected)
		switch {
		case result == resultSent:
			last = try{at: now}
			line.retries = pause{}
		case result == resultRejected:
			last = try{at: now, alone: true, givenUp: q.messages[i].Count}
		case rejected && len(q.topics) > 1: // which of them is at fault shows when each goes alone
			last.alone = true
		default:
			if rejected && !last.rejected {
				last.alone, last.rejected, last.takenBefore = true, true, r.taken
			}
			last.at, last.failed = now, true
			line.retries.extend(now)
		}
		t.tries[r], r.lines[t.Message.Namespace] = last, line
	}
	return result
}

func (r *replica) resultOf(q *request) string {
	last := q.topics[0].tries[r]
	switch {
	case q.err == nil:
		return resultSent
	case errors.Is(q.err, ErrDropped):
		return resultRejected
	case errors.Is(q.err, ErrRejected) && last.rejected && r.taken > last.takenBefore:
		return resultRejected
	}
	return resultFailed
}

// keepQuiet sets the time before which the replica gets no request.
func (r *replica) keepQuiet(answer error, pace Pace, now time.Time) {
	busy, isBusy := errors.AsType[*BusyError](answer)
	switch {
	case !isBusy:
		r.quiet = pause{until: now.Add(pace.Gap)}
	case busy.For > 0:
		r.quiet = pause{until: now.Add(max(busy.For, pace.Gap))}
	default:
		r.quiet.extend(now)
	}
}

// forget drops the lines of namespaces that have no topic left.
func (r *replica) forget(topics []*topic) {
	if len(r.lines) <= len(topics) { // that bound will do
		return
	}
	present := map[string]bool{}
	for _, t := range topics {
		present[t.Message.Namespace] = true
	}
	maps.DeleteFunc(r.lines, func(namespace string, _ line) bool { return !present[namespace] })
}

// retrying counts the topics whose last try failed.
func (r *replica) retrying(topics []*topic) (count int) {
	for _, t := range topics {
		if t.tries[r].failed {
			count++
		}
	}
	return count
}
