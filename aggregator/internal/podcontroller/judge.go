// Package podcontroller joins the agents' evidence to what the API knows, and stores the verdicts.
package podcontroller

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	workers      = 16
	writeTimeout = 30 * time.Second
	// reviewInterval is how often an open file is judged again. That picks up a change of the pod's Job or Node, and
	// an Event about a pod that is gone.
	reviewInterval = 10 * time.Second
)

// Config is what a Judge works with.
type Config struct {
	Cache                *kube.Cache
	Writer               *apiclient.Writer
	Archive              *podrecords.Archive
	Herald               *podrecords.Herald
	Titus, NameNeighbors bool
	// Overflow is told of evidence that found no room.
	Overflow func(node string)
	// Briefed reports whether a node's agent has had its chance to tell this leader what it knows.
	Briefed func(node string) bool
	// NotBefore holds back verdicts while a panic needs the API server. What must precede a pod's end does not wait.
	NotBefore func() time.Time
	// Latency is from the last news of a pod's end to its stored verdict.
	Latency prometheus.Observer
}

// Judge gives pods their verdicts. Its queue holds each pod at most once.
type Judge struct {
	Config

	queue workqueue.TypedRateLimitingInterface[kube.PodKey]
	files files
}

// New returns a judge.
func New(config Config) *Judge {
	return &Judge{
		Config: config,
		queue:  workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[kube.PodKey](20*time.Millisecond, 30*time.Second)),
		files:  files{byPod: map[kube.PodKey]*file{}, perNode: map[string]int{}},
	}
}

// Run judges until the context ends.
func (j *Judge) Run(ctx context.Context) error {
	if err := errors.Join(j.Cache.OnPodChange(j.podChanged), j.Cache.OnEvent(j.queue.Add), j.Cache.OnDeath(j.queue.Add)); err != nil {
		return err
	}
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for j.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	j.queue.ShutDown()
	running.Wait()
	return nil
}

func (j *Judge) next(ctx context.Context) bool {
	key, shutDown := j.queue.Get()
	if shutDown || ctx.Err() != nil {
		return false
	}
	defer j.queue.Done(key)
	if err := j.reconcile(ctx, key); err != nil {
		if !apierrors.IsConflict(err) && ctx.Err() == nil {
			slog.Warn("cannot store a verdict yet", "node", key.Node, "uid", key.UID, "error", err)
		}
		j.queue.AddRateLimited(key)
	} else {
		j.queue.Forget(key)
	}
	return true
}

func (j *Judge) reconcile(ctx context.Context, key kube.PodKey) error {
	h := j.open(key)
	if h.recallIn > 0 {
		j.queue.AddAfter(key, h.recallIn)
		return nil
	}
	if h.pod != nil {
		wait, err := h.hear(ctx)
		if err != nil {
			return err
		}
		if wait > 0 {
			j.queue.AddAfter(key, wait)
			return nil
		}
	}
	need := func(id string) verdict.Need {
		if h.pod == nil {
			return verdict.Unlisted
		}
		return verdict.NeedFor(h.pod, h.evidence, id)
	}
	review := reviewInterval
	stillOpen := j.files.look(key, func(f *file) bool {
		living := h.pod != nil && !h.evidence.Gone && !wire.Finished(h.pod)
		exits := f.settle(h.evidence, need)
		overruns := f.settlePassings(h.evidence, h.pod != nil && !living)
		holding := exits || overruns
		if living && !holding && h.pod.DeletionTimestamp == nil { // any news of it comes by itself
			review = openFor
		}
		return holding || time.Since(f.touched) < openFor || living && (h.pod.DeletionTimestamp != nil || len(f.overruns) > 0)
	})
	if stillOpen {
		j.queue.AddAfter(key, review)
	}
	return nil
}

// Waiting counts the pods that are due to be looked at.
func (j *Judge) Waiting() int { return j.queue.Len() }

// Evidence returns what is known of a pod now.
func (j *Judge) Evidence(key kube.PodKey) verdict.Evidence { return j.open(key).evidence }

func (j *Judge) open(key kube.PodKey) *hearing {
	h := &hearing{Judge: j, key: key, pod: j.Cache.Pod(key)}
	var last podstate.Packed
	j.files.look(key, func(f *file) bool {
		h.evidence = f.evidence()
		h.progress = f.progress
		h.news = f.touched
		last = f.lastSeen
		if last == nil && h.pod == nil && f.recalled.pod != nil {
			// The API server's own word may be on its way.
			last = f.recalled.pod
			h.evidence.History = f.recalled.history
			h.recalled = true
			h.recallIn = patience - time.Since(f.recalled.arrived)
		}
		return true
	})
	if last != nil {
		h.pod = last.Pod()
	}
	if h.pod != nil {
		h.addClusterEvidence(h.pod)
	}
	return h
}

func (h *hearing) addClusterEvidence(pod *corev1.Pod) {
	e := &h.evidence
	e.Death, e.Lost = h.Cache.Death(pod)
	e.Events = h.Cache.Events(pod)
	e.Job = h.Cache.Job(pod)
	e.Neighbor = h.Cache.Neighbor
	e.NameNeighbors = h.NameNeighbors
	e.ImagesRemoved = h.Cache.ImagesRemoved(pod.Spec.NodeName)
	if pod.DeletionTimestamp != nil {
		e.Node = h.Cache.Node(pod.Spec.NodeName)
		e.History = e.After(nil, pod) // the cache can be ahead of podChanged
	}
}
