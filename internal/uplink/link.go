package uplink

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/internal/wire"
)

const (
	// MinPause is the pause after a first try. It doubles up to MaxPause, and gets up to as much again at random.
	MinPause = 500 * time.Millisecond
	// MaxPause is short, since a node's panic cannot be proven to a new aggregator until its agent has connected.
	MaxPause = 4 * time.Second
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
	for pause := MinPause; ; pause = min(2*pause, MaxPause) {
		began := time.Now()
		l.setState(l.connect(ctx))
		if time.Since(began) > stableAfter {
			pause = MinPause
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
	return fmt.Errorf("the stream to %s ended: %w", address, l.pump(stream, keys != nil))
}
