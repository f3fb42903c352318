// Package podcontroller joins the agents' evidence to what the API server knows of each pod, and stores the verdicts.
package podcontroller

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/incidents"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/nodedeath"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/retries"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	workers          = 16
	reconcileTimeout = 30 * time.Second
	// reviewInterval is how often a pod with evidence is judged again. That picks up a change of its Job or its Node, and
	// an Event about a pod that is gone.
	reviewInterval = 10 * time.Second
)

// Config is what a Controller works with.
type Config struct {
	Cache                *kube.Cache
	Client               *apiclient.Client
	Records              *podrecords.Store
	Announcer            *announce.Announcer
	Retries              *retries.Ledger
	Callers              *callers.Notes
	Titus, NameNeighbors bool
	Agents               *agents.Sessions
	// Panics holds back verdicts while one needs the API server. What must precede a pod's end does not wait.
	Panics *nodedeath.Panics
	// Hub and Overflows are told of evidence that found no room.
	Hub       *watch.Hub
	Overflows prometheus.Counter
	// Latency is from the last evidence of a pod's end to its stored verdict.
	Latency prometheus.Observer
}

// Controller gives pods their verdicts. Its queue holds each pod at most once.
type Controller struct {
	Config

	order     *fairOrder
	queue     workqueue.TypedRateLimitingInterface[kube.PodKey]
	evidence  evidenceStore
	incidents incidents.Book
}

// New returns a controller, which holds goroutines until Close is called.
func New(config Config) *Controller {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[kube.PodKey](20*time.Millisecond, 30*time.Second)
	c := &Controller{
		Config:   config,
		evidence: evidenceStore{byPod: map[kube.PodKey]*podEvidence{}, counts: map[tenant]int{}},
	}
	c.order = &fairOrder{classify: c.classify}
	fair := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[kube.PodKey]{Queue: c.order})
	delaying := workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[kube.PodKey]{Queue: fair})
	c.queue = workqueue.NewTypedRateLimitingQueueWithConfig(backOff, workqueue.TypedRateLimitingQueueConfig[kube.PodKey]{DelayingQueue: delaying})
	return c
}

// Close ends the queue.
func (c *Controller) Close() { c.queue.ShutDown() }

// Run judges until the context ends.
func (c *Controller) Run(ctx context.Context) error {
	c.Cache.OnEvent(c.eventCame)
	c.Cache.OnPodChange(c.podChanged)
	if err := c.Cache.OnNodeRecord(c.nodeDied); err != nil {
		return err
	}
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for c.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	c.Close()
	running.Wait()
	return nil
}

// Waiting counts the pods that are due to be looked at.
func (c *Controller) Waiting() int { return c.order.waiting() }

// Evidence returns what is known of a pod now.
func (c *Controller) Evidence(key kube.PodKey) evidence.Evidence { return c.snapshot(key).evidence }

func (c *Controller) next(ctx context.Context) bool {
	key, shutDown := c.queue.Get()
	if shutDown || ctx.Err() != nil {
		return false
	}
	defer c.queue.Done(key)
	defer c.order.done(key) // first, since Done may give the pod to another worker
	again, err := c.reconcile(ctx, key)
	if err != nil {
		if !apierrors.IsConflict(err) && ctx.Err() == nil {
			slog.Warn("cannot store a verdict yet", "node", key.Node, "uid", key.UID, "error", err)
		}
		c.queue.AddRateLimited(key)
		return true
	}
	c.queue.Forget(key)
	if again > 0 {
		c.queue.AddAfter(key, again)
	}
	return true
}

// reconcile stores whatever is due for a pod. It returns when to look again, or zero to wait for a change.
func (c *Controller) reconcile(ctx context.Context, key kube.PodKey) (again time.Duration, err error) {
	ctx, done := watchdog.TurnWithTimeout(ctx, "verdicts", reconcileTimeout)
	defer done()
	s := c.snapshot(key)
	if s.outline {
		if wait, err := c.load(ctx, s); err != nil || wait > 0 {
			return wait, err
		}
		if s = c.snapshot(key); s.outline { // it is changing, and the stream will bring it
			return statusWait, nil
		}
	}
	if s.tombstoneWait > 0 {
		return s.tombstoneWait, nil
	}
	if s.pod != nil {
		wait, err := c.write(ctx, s)
		if err != nil || wait > 0 {
			return wait, err
		}
	}
	return c.release(s), nil
}

// release acknowledges the evidence that no verdict needs any more, and drops the pod's once it is old. It returns as
// reconcile does.
func (c *Controller) release(s *snapshot) (again time.Duration) {
	need := func(string) evidence.Need { return evidence.Unlisted }
	needOOM := func(evidence.OOM) evidence.Need { return evidence.Unlisted }
	if s.pod != nil {
		joined := evidence.Join(s.pod, s.evidence)
		need, needOOM = joined.NeedFor, joined.NeedForOOM
	}
	ended := s.pod != nil && (s.evidence.Gone || wire.Finished(s.pod))
	living := s.pod != nil && !ended
	deleting := living && s.pod.DeletionTimestamp != nil
	c.evidence.visit(s.key, func(e *podEvidence) (keep bool) {
		exitsPending := e.ackExits(s.evidence, need)
		tailsPending := e.ackLogTails(s.evidence, need)
		oomsPending := e.ackOOMs(s.evidence, needOOM)
		overrunsPending := e.ackOverruns(s.evidence, ended)
		recent := time.Since(e.updated) < keepFor
		switch {
		case exitsPending || tailsPending || oomsPending || overrunsPending || deleting || !living && recent:
			again = reviewInterval
		case living && (recent || len(e.overruns) > 0): // any change of a living pod comes by itself
			again = keepFor
		}
		return again > 0
	})
	if again > 0 {
		c.Cache.Want(s.key)
	}
	return again
}
