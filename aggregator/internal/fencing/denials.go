package fencing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const (
	// podWrites is how many of one node's pods are written at once. A pod that takes longer than slowPod makes room
	// for the next, so that a few slow webhooks cannot hold up the others.
	podWrites = 16
	slowPod   = time.Second

	denialPause    = time.Second
	maxDenialBytes = 256
)

// Insist repeats a write while it is denied, for at most DenialWait. It returns the last error.
func (f *Fencer) Insist(ctx context.Context, write func() error) error {
	return insistUntil(ctx, time.Now().Add(f.Policy.DenialWait), write)
}

func insistUntil(ctx context.Context, deadline time.Time, write func() error) error {
	for {
		err := write()
		if !apiclient.IsDenied(err) || !time.Now().Before(deadline) {
			return err
		}
		slog.Debug("a write is denied, and will be repeated", "error", err)
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w, while a write was denied: %s", context.Cause(ctx), err.Error())
		case <-time.After(denialPause):
		}
	}
}

// EachPod writes to several pods at once. It goes on after an error, and ignores a pod that has gone.
func EachPod(pods []*corev1.Pod, write func(*corev1.Pod) error) error {
	var running sync.WaitGroup
	slots := make(chan struct{}, podWrites)
	failures := make([]error, len(pods))
	for i, pod := range pods {
		slots <- struct{}{}
		running.Go(func() {
			release := sync.OnceFunc(func() { <-slots })
			defer release()
			defer time.AfterFunc(slowPod, release).Stop()
			if err := write(pod); err != nil && !apierrors.IsNotFound(err) {
				failures[i] = fmt.Errorf("the pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
		})
	}
	running.Wait()
	return cmp.Or(failures...)
}

// DenialText is an answer of the API server's, as a record keeps it.
func DenialText(err error) string { return text.Clean(err.Error(), maxDenialBytes) }

// afterDenial is the plan that is left once a write to the Node has been denied.
func (f *Fencer) afterDenial(t *Target, outcome api.Outcome, what string, err error) Plan {
	f.Announcer.Denied("node", t.Node.Name, err)
	return Plan{outcome, what + " was denied: " + DenialText(err)}
}
