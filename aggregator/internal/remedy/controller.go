// Package remedy evicts the pod that fills a disk before the kubelet evicts its neighbours, and replaces pods that wait
// in a pointless back-off. Both go through one evictor, which never deletes a pod.
package remedy

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	causeLimit, causeCulprit, causeBackOff = "limit", "culprit", "back-off"

	roundInterval = time.Second
	// maxTries in a round keeps a crowd of looping pods from delaying a disk's culprit.
	maxTries   = 8
	tryTimeout = 30 * time.Second
	// The pause after a refusal doubles from the first figure to the second.
	minPause, maxPause = 5 * time.Second, 5 * time.Minute
)

// Causes and Outcomes are the labels of the count of tries.
var (
	Causes   = []string{causeLimit, causeCulprit, causeBackOff}
	Outcomes = []string{evicted, refused, dryRun}
)

// Options say which remedies are on.
type Options struct {
	Culprits, BackOff, DryRun bool
	// PerMinute bounds the evictions of the whole cluster. Half of it is kept for disks.
	PerMinute int
}

// Config is what a Controller works with.
type Config struct {
	Options
	Titus     bool
	Cache     *kube.Cache
	Client    kubernetes.Interface // for live reads
	Writer    *apiclient.Writer
	Herald    *podrecords.Herald
	Evidence  func(kube.PodKey) verdict.Evidence
	Streaming func(node string) string
	Paused    func(context.Context) (bool, error)
	Tries     *prometheus.CounterVec
}

// charge is a reason to evict a pod.
type charge struct {
	pod     kube.PodKey
	cause   string
	because string
	// version is the pod's, where the charge rests on its status.
	version string
	// grace shortens the pod's own grace period, unless it is zero.
	grace time.Duration
	// futile says why evicting would not help.
	futile string
}

// hold delays a pod's next try.
type hold struct {
	until time.Time
	pause time.Duration
}

// Controller works on one pod at a time. Its maps have an entry for each troubled node, each pod that was lately
// charged, and each owner that lately lost a pod.
type Controller struct {
	Config

	mu       sync.Mutex
	troubles map[string]Trouble

	// The rest belongs to Run.
	limit     *rate.Limiter
	holds     map[kube.PodKey]hold
	evictions map[api.Workload]eviction
}

// New returns a controller.
func New(config Config) *Controller {
	return &Controller{
		Config: config, troubles: map[string]Trouble{}, holds: map[kube.PodKey]hold{}, evictions: map[api.Workload]eviction{},
		limit: rate.NewLimiter(rate.Limit(config.PerMinute)/60, config.PerMinute),
	}
}

// Note replaces what is known of a node's disks. It never waits.
func (c *Controller) Note(node string, trouble Trouble) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.troubles, node)
	if c.Culprits && len(trouble.Overruns)+len(trouble.Threats) > 0 {
		c.troubles[node] = trouble
	}
}

// Run works until the context ends. With both remedies off it only takes back what an earlier leader left half done.
func (c *Controller) Run(ctx context.Context) error {
	if c.BackOff {
		if err := c.Cache.OnPodChange(c.checkWish); err != nil {
			return err
		}
	}
	wait.UntilWithContext(ctx, c.round, roundInterval)
	return nil
}

func (c *Controller) checkWish(before, pod *corev1.Pod, gone bool) {
	same := func(key string) bool { return before.Annotations[key] == pod.Annotations[key] }
	if gone || wire.Ending(pod) || !hasWish(pod) || before != nil && hasWish(before) && same(api.MaxBackOffAnnotation) && same(api.CleanExitCodesAnnotation) {
		return
	}
	if _, err := wishOf(pod); err != nil {
		c.Herald.Warn(pod, "InvalidAnnotation", "Epitaph leaves this pod's back-off alone: "+err.Error()+".")
	}
}

func (c *Controller) round(ctx context.Context) {
	for _, pod := range c.Cache.Marked(kube.Condemned) {
		if err := c.pardon(ctx, pod); err != nil && ctx.Err() == nil {
			slog.Warn("cannot take back a verdict yet", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		}
	}
	now := time.Now()
	tries := 0
	maps.DeleteFunc(c.holds, func(_ kube.PodKey, h hold) bool { return now.Sub(h.until) > maxPause })
	maps.DeleteFunc(c.evictions, func(_ api.Workload, e eviction) bool { return now.Sub(e.at) > settleWithin })
	for _, charge := range c.charges(now) {
		if pod := c.Cache.Pod(charge.pod); pod != nil && c.due(charge.pod, now) && tries < maxTries {
			tries++
			c.settle(pod, charge, c.try(ctx, pod, charge))
		}
	}
}

func (c *Controller) due(pod kube.PodKey, now time.Time) bool {
	return !now.Before(c.holds[pod].until)
}

// charges has the disks' first. The figures of a node that has lost its stream may be old.
func (c *Controller) charges(now time.Time) (charges []charge) {
	c.mu.Lock()
	maps.DeleteFunc(c.troubles, func(node string, _ Trouble) bool { return c.Cache.Node(node) == nil })
	troubles := maps.Clone(c.troubles)
	c.mu.Unlock()
	for node, trouble := range troubles {
		if c.Streaming(node) != "" {
			charges = append(charges, trouble.charges(node)...)
		}
	}
	if !c.BackOff {
		return charges
	}
	for _, pod := range c.Cache.Marked(kube.Looping) {
		if key := kube.KeyOf(pod); c.due(key, now) {
			if charge, ok := looping(pod, c.Evidence(key)); ok {
				charges = append(charges, charge)
			}
		}
	}
	return charges
}

// settle tells of a try, and sets the time of the next.
func (c *Controller) settle(pod *corev1.Pod, charge charge, r result) {
	h := hold{pause: c.holds[charge.pod].pause}
	if r.outcome == refused {
		h.pause = min(max(2*h.pause, minPause), maxPause)
		r.wait = h.pause
	}
	h.until = time.Now().Add(r.wait)
	c.holds[charge.pod] = h
	if r.outcome == "" {
		return
	}
	message := r.message(charge)
	c.Tries.WithLabelValues(charge.cause, r.outcome).Inc()
	c.Herald.Warn(pod, "Remedy"+r.outcome, message)
	c.Herald.Log.Info("remedy", "cluster", c.Herald.Cluster, "namespace", pod.Namespace, "pod", pod.Name, "uid", pod.UID, "node", pod.Spec.NodeName,
		"cause", charge.cause, "outcome", r.outcome, "message", message)
	c.Herald.Publish(&epitaphv1.Event{
		Node: pod.Spec.NodeName, Pod: &epitaphv1.PodRef{Uid: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name},
		Kind: &epitaphv1.Event_Remedy{Remedy: &epitaphv1.Remedy{Cause: charge.cause, Outcome: r.outcome, Message: message}},
	})
}
