package digest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// A round looks for what is due. One follows each answer, and otherwise they are this far apart.
	roundInterval  = time.Second
	requestTimeout = 15 * time.Second
	// recountInterval is how often the receiver is asked for the number of its replicas.
	recountInterval = 10 * time.Second
	reconnectPause  = 2 * time.Second
	// clockSlack is how far a node's clock may be behind.
	clockSlack = time.Minute
)

// Pipeline serves one receiver. It has a stream and a cursor of its own, so one receiver's outage delays no other.
// Only Run's goroutine touches the book, and it leaves every request to another.
type Pipeline struct {
	Pace  Pace
	Store Store
	// Watch passes on a stream's responses until it breaks.
	Watch    func(context.Context, *epitaphv1.WatchRequest, func(*epitaphv1.WatchResponse)) error
	Receiver Receiver
	Log      *slog.Logger
	Metrics  Metrics

	book      *book
	keeper    keeper
	patience  patience
	replicas  []*replica
	recountAt time.Time
	// answered has each request once it has ended. requests is how many have not.
	answered chan *request
	requests int
}

// Run delivers until the context ends.
func (p *Pipeline) Run(ctx context.Context) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	p.recount(time.Now())
	p.answered = make(chan *request)
	p.keeper.results = make(chan error)
	responses := make(chan *epitaphv1.WatchResponse)
	watch := &epitaphv1.WatchRequest{Kinds: notice.Kinds, FillGaps: true, Cursor: p.book.Cursor, Since: timestamppb.New(p.book.Began)}
	var following sync.WaitGroup
	following.Go(func() { p.follow(ctx, watch, responses) })
	defer following.Wait()

	rounds := time.NewTicker(roundInterval)
	defer rounds.Stop()
	for ctx.Err() == nil {
		arriving, began := responses, time.Now()
		if p.book.full() {
			arriving = nil
		}
		select {
		case <-ctx.Done():
		case response := <-arriving:
			p.take(response)
		case err := <-p.keeper.results:
			p.saved(err)
			p.saveIfDue(ctx)
		case q := <-p.answered:
			p.settle(q)
			p.round(ctx)
			rounds.Reset(roundInterval) // so that the next one comes just after a Gap of that length
		case <-rounds.C:
			p.round(ctx)
		}
		if arriving == nil {
			p.patience.spend(began, time.Now())
		}
	}
	return p.shutDown(ctx)
}

func (p *Pipeline) load(ctx context.Context) error {
	stored, err := p.Store.Load(ctx)
	if err != nil {
		return err
	}
	if len(stored) == 0 {
		p.book = newBook(time.Now())
		return save(ctx, p.Store, p.book.encode())
	}
	p.book, err = decode(stored)
	if err != nil {
		return fmt.Errorf("%v is damaged; remove its data to begin anew: %w", p.Store, err)
	}
	return nil
}

// shutDown waits for the requests that are under way, since a new process would send them again.
func (p *Pipeline) shutDown(ctx context.Context) error {
	for p.requests > 0 {
		p.settle(<-p.answered)
	}
	if p.keeper.writing {
		p.saved(<-p.keeper.results)
	}
	return save(ctx, p.Store, p.book.encode())
}

func (p *Pipeline) follow(ctx context.Context, request *epitaphv1.WatchRequest, to chan<- *epitaphv1.WatchResponse) {
	for {
		err := p.Watch(ctx, request, func(response *epitaphv1.WatchResponse) {
			p.Metrics.connected.Set(1)
			if ctx.Err() != nil { // a response that is passed over must be followed by none
				return
			}
			select {
			case to <- response:
				request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
			case <-ctx.Done():
			}
		})
		p.Metrics.connected.Set(0)
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectPause):
			p.Log.Warn("reconnecting to the aggregator", "error", err)
		}
	}
}

func (p *Pipeline) take(response *epitaphv1.WatchResponse) {
	now := time.Now()
	n, worthTelling := notice.Of(response.GetEvent())
	history := response.GetReplayed() && n.Time.Before(p.book.Began.Add(-clockSlack))
	if worthTelling && !history && p.Receiver.Wants(n) {
		if summedUp := p.book.add(n, p.Pace, now); summedUp {
			p.Metrics.summedUp.Inc()
		}
		p.makeRoom(now)
	}
	if cursor := response.GetCursor(); cursor != "" {
		p.book.Cursor = cursor
		p.book.Seen.age(now)
	}
}

func (p *Pipeline) makeRoom(now time.Time) {
	summedUp := p.book.makeRoom(p.patience.isLeft(now), now)
	p.Metrics.summedUp.Add(float64(summedUp))
}

func (p *Pipeline) round(ctx context.Context) {
	defer watchdog.Turn(ctx, "notifications")()
	now := time.Now()
	p.recount(now)
	p.book.close(p.Pace, now)
	// What is urgent is judged before there is room, so that one answer leads to the next request.
	isUrgent := p.book.urgency()
	p.makeRoom(now)
	due := p.book.due(p.Pace, isUrgent, now)
	for _, r := range p.replicas {
		if q := r.next(due, p.Pace, now); q != nil {
			p.send(ctx, q)
		}
		r.forget(p.book.Topics)
		p.Metrics.retrying.WithLabelValues(r.label()).Set(float64(r.retrying(p.book.Topics)))
	}
	p.Metrics.waiting.Set(float64(p.book.waiting()))
	p.saveIfDue(ctx)
}

// recount follows the number of replicas.
func (p *Pipeline) recount(now time.Time) {
	if now.Before(p.recountAt) {
		return
	}
	p.recountAt = now.Add(recountInterval)
	count := p.Receiver.Replicas()
	for len(p.replicas) < count {
		r := &replica{index: len(p.replicas), lines: map[string]line{}}
		p.replicas = append(p.replicas, r)
		for _, result := range []string{resultSent, resultFailed, resultRejected} {
			p.Metrics.messages.WithLabelValues(r.label(), result)
		}
	}
	for _, gone := range p.replicas[count:] {
		p.Metrics.retrying.DeleteLabelValues(gone.label())
		for _, t := range p.book.Topics {
			delete(t.tries, gone)
		}
	}
	p.replicas = slices.Delete(p.replicas, count, len(p.replicas))
}

// send goes on during a shutdown.
func (p *Pipeline) send(ctx context.Context, q *request) {
	p.requests++
	go func() {
		ctx, done := watchdog.TurnWithTimeout(context.WithoutCancel(ctx), "a request to a receiver", requestTimeout)
		q.err = p.Receiver.Send(ctx, q.replica.index, q.messages)
		done()
		p.answered <- q
	}()
}

func (p *Pipeline) settle(q *request) {
	now := time.Now()
	p.requests--
	result := q.replica.finish(q, p.Pace, now)
	p.Metrics.messages.WithLabelValues(q.replica.label(), result).Add(float64(len(q.messages)))
	if result == resultFailed {
		p.Log.Warn("cannot send yet", "replica", q.replica.label(), "messages", len(q.messages), "first", q.messages[0].Title(), "error", q.err)
		return
	}
	for i, t := range q.topics {
		if result == resultRejected {
			p.Log.Error("gave up a message", "replica", q.replica.label(), "message", q.messages[i].Title(), "error", q.err)
		}
		if hadNews := t.told(q.messages[i], now); hadNews {
			p.keeper.noteTold(now)
		}
	}
}

func (p *Pipeline) saveIfDue(ctx context.Context) {
	if now := time.Now(); p.keeper.isDue(p.requests > 0, now) {
		p.keeper.begin(ctx, p.Store, p.book.encode(), now)
	}
}

func (p *Pipeline) saved(err error) {
	p.keeper.finish(err, time.Now())
	if err != nil {
		p.Log.Warn("cannot store what has been sent, so a restart would repeat it", "error", err)
	}
}
