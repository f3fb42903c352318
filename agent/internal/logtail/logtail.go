// Package logtail reads the end of a container's log when it exits, before the kubelet can remove it.
package logtail

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/agent/internal/host"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxReading bounds the logs that are waited for at once.
	maxReading = 256
	// The kubelet makes a log's link after the container has started, and so perhaps after it has ended. A sandbox gets none.
	linkWait = 3 * time.Second
	// The runtime copies the output, so a log is complete only once it has stopped growing.
	settle, maxSettling = 250 * time.Millisecond, 8
)

// Reader reads logs.
type Reader struct {
	Root    host.Root
	PodLogs string
	Send    func(*epitaphv1.LogTail)
	// Missed counts the logs that could not be read.
	Missed prometheus.Counter

	waiting chan struct{}
	parsing chan struct{} // one at a time, which bounds the memory
}

// New completes a Reader.
func New(r Reader) *Reader {
	r.waiting = make(chan struct{}, maxReading)
	r.parsing = make(chan struct{}, 1)
	return &r
}

// Exited sends the tail of a container's log in a moment, if it has one. It does not wait.
func (r *Reader) Exited(ctx context.Context, podUID, containerID string) {
	select {
	case r.waiting <- struct{}{}:
	default:
		r.Missed.Inc()
		return
	}
	go func() {
		defer func() { <-r.waiting }()
		lines, err := r.tail(ctx, podUID, containerID)
		switch {
		case errors.Is(err, errNoLog), ctx.Err() != nil:
		case err != nil:
			r.Missed.Inc()
			slog.Debug("cannot read a container's log", "container", containerID, "error", err)
		case len(lines) > 0:
			r.Send(&epitaphv1.LogTail{PodUid: podUID, ContainerId: containerID, Lines: lines})
		}
	}()
}

func (r *Reader) tail(ctx context.Context, podUID, containerID string) ([]string, error) {
	deadline := time.Now().Add(linkWait)
	log, err := r.open(podUID, containerID)
	for (errors.Is(err, errNoLog) || errors.Is(err, os.ErrNotExist)) && time.Now().Before(deadline) && pause(ctx) {
		log, err = r.open(podUID, containerID)
	}
	if err != nil {
		return nil, err
	}
	defer log.close()
	for range maxSettling {
		before := sizeOf(log.file)
		if !pause(ctx) || sizeOf(log.file) == before {
			break
		}
	}
	r.parsing <- struct{}{}
	defer func() { <-r.parsing }()
	entries, err := log.read()
	return lastLines(entries), err
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(settle):
		return true
	}
}
