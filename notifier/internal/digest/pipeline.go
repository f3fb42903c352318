package digest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// A round sends for at most this long, so that the stream gets its turn and what was sent is stored.
	roundInterval = time.Second
	// The pause after a failure doubles up to maxPause.
	maxPause       = time.Minute
	requestTimeout = 15 * time.Second
	// saveInterval only limits how much of the stream a new process reads again.
	saveInterval   = 5 * time.Minute
	reconnectPause = 2 * time.Second
	// clockSlack is how far a node's clock may be behind.
	clockSlack = time.Minute
)

// ErrRejected says that the receiver finds fault with the message. A wrong address can look the same, so the message is
// given up only if it is rejected again after another one has been taken.
var ErrRejected = errors.New("the receiver rejects the message")

// Store keeps one book. Load returns nil where there is none yet.
type Store interface {
	Load(context.Context) ([]byte, error)
	Save(context.Context, []byte) error
}

// Pipeline serves one receiver. It has a stream and a cursor of its own, so one receiver's outage delays no other.
type Pipeline struct {
	Pace  Pace
	Store Store
	// Watch passes on a stream's responses until it breaks.
	Watch func(context.Context, *epitaphv1.WatchRequest, func(*epitaphv1.WatchResponse)) error
	Send  func(context.Context, notice.Message) error
	Log   *slog.Logger
	// Messages counts by result: sent, failed or rejected. Waiting is the deaths and warnings that have yet to be told.
	Messages           *prometheus.CounterVec
	Waiting, Connected prometheus.Gauge

	book     *book
	pause    time.Duration
	retryAt  time.Time
	saveAt   time.Time
	lastSent time.Time
}

// Run delivers until the context ends.
func (p *Pipeline) Run(ctx context.Context) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	responses := make(chan *epitaphv1.WatchResponse)
	request := &epitaphv1.WatchRequest{Kinds: notice.Kinds, FillGaps: true, Cursor: p.book.Cursor, Since: timestamppb.New(p.book.Began)}
	var following sync.WaitGroup
	following.Go(func() { p.follow(ctx, request, responses) })
	defer following.Wait()

	rounds := time.NewTicker(roundInterval)
	defer rounds.Stop()
	for {
		arriving := responses
		if p.book.full() { // what the aggregator drops meanwhile, it replays from the records
			arriving = nil
		}
		select {
		case <-ctx.Done():
			return p.save(ctx)
		case response := <-arriving:
			p.take(response)
		case <-rounds.C:
			p.round(ctx)
		}
	}
}

func (p *Pipeline) load(ctx context.Context) error {
	stored, err := p.Store.Load(ctx)
	if err != nil {
		return err
	}
	if len(stored) == 0 {
		p.book = &book{Began: time.Now()}
		return p.save(ctx)
	}
	p.book, err = decode(stored)
	if err != nil {
		return fmt.Errorf("%v is damaged; remove its data to begin anew: %w", p.Store, err)
	}
	return nil
}

// save goes on during a shutdown.
func (p *Pipeline) save(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	return p.Store.Save(ctx, p.book.encode())
}

func (p *Pipeline) follow(ctx context.Context, request *epitaphv1.WatchRequest, to chan<- *epitaphv1.WatchResponse) {
	for {
		err := p.Watch(ctx, request, func(response *epitaphv1.WatchResponse) {
			p.Connected.Set(1)
			if ctx.Err() != nil { // a response that is passed over must be followed by none
				return
			}
			select {
			case to <- response:
				request.Cursor = cmp.Or(response.GetCursor(), request.GetCursor())
			case <-ctx.Done():
			}
		})
		p.Connected.Set(0)
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectPause):
			p.Log.Warn("reconnecting to the aggregator", "error", err)
		}
	}
}

func (p *Pipeline) take(response *epitaphv1.WatchResponse) {
	n, worthTelling := notice.Of(response.GetEvent())
	history := response.GetReplayed() && n.Time.Before(p.book.Began.Add(-clockSlack))
	if worthTelling && !history {
		p.book.add(n, time.Now())
	}
	if cursor := response.GetCursor(); cursor != "" {
		p.book.Cursor = cursor
		p.book.Seen.age(time.Now())
	}
}

func (p *Pipeline) round(ctx context.Context) {
	defer watchdog.Turn(ctx, "notifications")()
	began := time.Now()
	for _, t := range p.book.due(p.Pace, began) {
		if ctx.Err() != nil || time.Now().Before(p.retryAt) || time.Since(began) > roundInterval {
			break
		}
		p.deliver(ctx, t)
	}
	p.book.close(p.Pace, time.Now())
	waiting := 0
	for _, t := range p.book.Topics {
		waiting += t.Message.New
	}
	p.Waiting.Set(float64(waiting))
	if time.Now().Before(p.saveAt) {
		return
	}
	p.saveAt = time.Now().Add(saveInterval)
	if err := p.save(ctx); err != nil {
		p.saveAt = time.Now().Add(requestTimeout)
		p.Log.Warn("cannot store what has been sent, so a restart would repeat it", "error", err)
	}
}

// deliver finishes its request during a shutdown, since a new process would send it again.
func (p *Pipeline) deliver(ctx context.Context, t *topic) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err := p.Send(ctx, t.Message)
	rejected := errors.Is(err, ErrRejected)
	if rejected && t.rejected.IsZero() {
		t.rejected = time.Now()
	}
	switch {
	case rejected && p.lastSent.After(t.rejected):
		p.Messages.WithLabelValues("rejected").Inc()
		p.Log.Error("gave up a message", "message", t.Message.Title(), "error", err)
	case err != nil:
		p.Messages.WithLabelValues("failed").Inc()
		p.pause = min(max(2*p.pause, roundInterval), maxPause)
		p.retryAt = time.Now().Add(p.pause)
		p.book.tryLast(t)
		p.Log.Warn("cannot send yet", "error", err)
		return
	default:
		p.Messages.WithLabelValues("sent").Inc()
		p.lastSent = time.Now()
	}
	if t.Message.New > 0 {
		p.saveAt = time.Time{}
	}
	p.pause = 0
	t.rejected = time.Time{}
	t.Message.New = 0
	t.Told = time.Now()
}
