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
	// The pause between tries doubles from the first figure to the second, with up to as much again at random.
	minPause, maxPause = 500 * time.Millisecond, 10 * time.Second
	connectTimeout     = time.Minute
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
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		began := time.Now()
		l.setState(l.connect(ctx))
		if time.Since(began) > maxPause {
			pause = minPause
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
