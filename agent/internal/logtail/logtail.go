// Package logtail reads a container's last words when it exits, before the kubelet can remove them: the end of its log, and its
// termination message.
package logtail

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/secrets"
	"epitaph.dev/epitaph/internal/lastwords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxReading bounds the logs that are waited for at once.
	maxReading = 256
	// The kubelet makes a log's link after the container has started, and so perhaps after it has ended. A sandbox gets none.
	linkWait = 3 * time.Second
	// An agent that has just started may see an exit before it has its list of pods.
	podWait = 10 * time.Second
	// The runtime copies the output, so a log is complete only once it has stopped growing.
	settle, maxSettling = 250 * time.Millisecond, 8
)

// Reader reads logs.
type Reader struct {
	Root    host.Root
	PodLogs string
	Bundles *bundles.Holder
	Secrets *secrets.Keeper
	Send    func(*epitaphv1.LogTail)
	// Missed counts the logs that could not be read, or were withheld.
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

// Exit is a container's end.
type Exit struct {
	PodUID, ContainerID string
	Started, Ended      time.Time
}

// Exited sends a container's last words in a moment, also where it has none, unless its pod has opted out. It does not wait. It
// reports false where too many are being read.
func (r *Reader) Exited(ctx context.Context, exit Exit) bool {
	select {
	case r.waiting <- struct{}{}:
	default:
		r.Missed.Inc()
		return false
	}
	go func() {
		defer func() { <-r.waiting }()
		if tail := r.tail(ctx, exit); tail != nil && ctx.Err() == nil {
			r.Send(tail)
		}
	}()
	return true
}

// tail returns nil after an opt-out.
func (r *Reader) tail(ctx context.Context, exit Exit) *epitaphv1.LogTail {
	if r.hasOptedOut(ctx, exit.PodUID) {
		return nil
	}
	log, err := r.awaitLog(ctx, exit)
	if err == nil {
		defer log.close()
	}
	r.parsing <- struct{}{}
	defer func() { <-r.parsing }()
	var written output
	if err == nil {
		written, err = log.search()
	}
	if err != nil && !errors.Is(err, errNoLog) {
		r.miss(exit, err)
	}
	config, _ := r.Bundles.Config(exit.ContainerID) // only a container with Secrets in its environment cannot do without
	file := findMessage(config, exit.PodUID)
	message := r.readMessage(exit.PodUID, file)
	tail := &epitaphv1.LogTail{PodUid: exit.PodUID, ContainerId: exit.ContainerID}
	if len(written.lines) == 0 && message == "" {
		addWords(tail, written, "", lastwords.Values{}, exit.Ended)
		return tail
	}
	container := cmp.Or(log.container, file.container)
	values, err := r.Secrets.Values(secrets.Run{PodUID: exit.PodUID, Container: container, Started: exit.Started, Environment: config.Process.Env})
	if err != nil {
		r.miss(exit, err)
		tail.Lines = []string{lastwords.Withheld}
		return tail
	}
	addWords(tail, written, message, values, exit.Ended)
	return tail
}

func (r *Reader) miss(exit Exit, err error) {
	r.Missed.Inc()
	slog.Debug("cannot send a container's last words", "container", exit.ContainerID, "error", err)
}

// hasOptedOut is false for a pod that stays unknown. Its words are withheld later.
func (r *Reader) hasOptedOut(ctx context.Context, podUID string) bool {
	deadline := time.Now().Add(podWait)
	pod, known := r.Secrets.Exited(podUID)
	for !known && time.Now().Before(deadline) && pause(ctx) {
		pod, known = r.Secrets.Exited(podUID)
	}
	return pod.NoLastWords
}

func (r *Reader) awaitLog(ctx context.Context, exit Exit) (logFile, error) {
	deadline := time.Now().Add(linkWait)
	log, err := r.open(exit.PodUID, exit.ContainerID)
	for (errors.Is(err, errNoLog) || errors.Is(err, os.ErrNotExist)) && time.Now().Before(deadline) && pause(ctx) {
		log, err = r.open(exit.PodUID, exit.ContainerID)
	}
	if err != nil {
		return logFile{}, err
	}
	for range maxSettling {
		before := sizeOf(log.files[0])
		if !pause(ctx) || sizeOf(log.files[0]) == before {
			break
		}
	}
	return log, nil
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(settle):
		return true
	}
}
