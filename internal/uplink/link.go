package uplink

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/wire"
)

// Backoff spaces the tries to connect. Each pause gets up to as much again at random. The longest is short, since a node
// has no keys for its last gasp until its agent has connected.
var Backoff = timers.Backoff{First: 500 * time.Millisecond, Longest: 4 * time.Second}

const (
	// After a stream that lasted stableAfter, the pauses begin anew.
	stableAfter    = 10 * time.Second
	connectTimeout = time.Minute
)

// link is the stream to one aggregator.
type link struct {
	*Uplink
	to  wire.Aggregator
	end context.CancelFunc

	mu    sync.Mutex
	state error // nil while the aggregator takes events
}

func (l *link) getState() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

func (l *link) setState(state error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
}

// run connects, and connects again, until the context ends.
func (l *link) run(ctx context.Context) {
	for pause := Backoff.First; ; pause = Backoff.After(pause) {
		began := time.Now()
		l.setState(l.connect(ctx))
		if time.Since(began) > stableAfter {
			pause = Backoff.First
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause, 1)):
		}
	}
}

func (l *link) connect(ctx context.Context) error {
	address := l.to.GRPC
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timeout := time.AfterFunc(connectTimeout, cancel)
	defer timeout.Stop()

	stream, err := l.Dial(ctx, address)
	if err != nil {
		return err
	}
	keys, err := l.greet(stream)
	if err != nil {
		return fmt.Errorf("%s refused the stream: %w", address, err)
	}
	timeout.Stop()
	l.LastGasp.Welcomed(keys)
	l.setState(fmt.Errorf("%s is a standby", address))
	return fmt.Errorf("the stream to %s ended: %w", address, l.pump(stream))
}
