package digest

import (
	"context"
	"errors"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// Receiver is where messages go. Each of its replicas gets every message, and one that takes it is enough.
type Receiver interface {
	// Replicas can change, with the Secret. It is at least 1.
	Replicas() int
	// Wants says whether the operator has it told of such a thing, as of the last call of Replicas.
	Wants(notice.Notice) bool
	// Send makes one request. Replicas count from 0, and several can be asked at once.
	Send(ctx context.Context, replica int, batch []notice.Message) error
}

// Needs are what a kind of receiver asks of its sender. The zero value asks nothing.
type Needs struct {
	// Repeat replaces the reminders. It is for a receiver that keeps only what it is told again and again.
	Repeat time.Duration
	// Batch allows a request to hold that many messages.
	Batch int
	// Gap is the least time between an answer and the next request.
	Gap time.Duration
	// Storm is how many topics a namespace may open within stormWindow. The rest is summed up. It is for a receiver that
	// people read.
	Storm int
}

var (
	// ErrRejected says that the receiver finds fault with a message. A wrong address or credential can look the same, so
	// the message is given up only if it is rejected again after another one has been taken.
	ErrRejected = errors.New("the receiver rejects the message")
	// ErrDropped says that the receiver has thrown the message away, and must not get it again.
	ErrDropped = errors.New("the receiver has dropped the message")
)

// BusyError says that a replica wants no request of any kind for a while.
type BusyError struct {
	// For is zero if it does not say how long.
	For time.Duration
	Err error
}

func (e *BusyError) Error() string { return e.Err.Error() }
