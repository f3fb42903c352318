// Package remedy evicts the pod that fills a disk before the kubelet evicts its neighbours, and replaces pods that wait
// in a pointless back-off. Both go through one evictor, which never deletes a pod.
package remedy

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/podcontroller"
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	causeLimit, causeCulprit, causeBackOff = "limit", "culprit", "back-off"

	roundInterval = time.Second
	// maxTries in a round keeps a crowd of looping pods from delaying a disk's culprit.
	maxTries   = 8
	tryTimeout = 30 * time.Second
)

// refusalBackoff is the pause after a refusal.
var refusalBackoff = timers.Backoff{First: 5 * time.Second, Longest: 5 * time.Minute}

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
	Client    *apiclient.Client
	Announcer *announce.Announcer
	Pods      *podcontroller.Controller
	Agents    *agents.Sessions
}

// candidate is a pod, and a reason to evict it.
type candidate struct {
	pod   kube.PodKey
	cause string
	why   cause.Remedy
	// version is the pod's, where the reason rests on its status.
	version string
	// grace shortens the pod's own grace period, unless it is zero.
	grace time.Duration
	// futile says why evicting would not help.
	futile string
}

// nextTry delays a pod's next try.
type nextTry struct {
	until time.Time
	pause time.Duration
}

// Controller works on one pod at a time. Its maps have an entry for each node with a disk report, each pod that was
// lately a candidate, and each owner that lately lost a pod.
type Controller struct {
	Config

	mu          sync.Mutex
	diskReports map[string]DiskReport

	// The rest belongs to Run.
	limit     *rate.Limiter
	nextTries map[kube.PodKey]nextTry
	evictions map[api.Workload]eviction
}

// New returns a controller.
func New(config Config) *Controller {
	return &Controller{
		Config: config, diskReports: map[string]DiskReport{}, nextTries: map[kube.PodKey]nextTry{}, evictions: map[api.Workload]eviction{},
		limit: rate.NewLimiter(rate.Limit(config.PerMinute)/60, config.PerMinute),
	}
}

// SetDiskReport replaces what is known of a node's disks. It never waits.
func (c *Controller) SetDiskReport(node string, report DiskReport) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.diskReports, node)
	if c.Culprits && len(report.Overruns)+len(report.Threats) > 0 {
		c.diskReports[node] = report
	}
}

// Run works until the context ends. With both remedies off it only takes back what an earlier leader left half done.
func (c *Controller) Run(ctx context.Context) error {
	if c.BackOff {
		c.Cache.OnPodChange(c.checkAnnotations)
	}
	wait.UntilWithContext(ctx, c.round, roundInterval)
	return nil
}

func (c *Controller) checkAnnotations(change kube.PodChange) {
	before, pod := change.Before, change.Now
	same := func(key string) bool { return before.Annotations[key] == pod.Annotations[key] }
	unchanged := before != nil && asksForLimit(before) && same(api.MaxBackOffAnnotation) && same(api.CleanExitCodesAnnotation)
	if change.Gone || wire.Ending(pod) || !asksForLimit(pod) || unchanged {
		return
	}
	if _, err := backOffLimitOf(pod); err != nil {
		c.Announcer.WarnPod(pod, "InvalidAnnotation", "Epitaph leaves this pod's back-off alone: "+err.Error()+".")
	}
}

func (c *Controller) round(ctx context.Context) {
	for _, pod := range c.Cache.PodsIn(UnevictedPods) {
		if err := c.rollBack(ctx, pod); err != nil && ctx.Err() == nil {
			slog.Warn("cannot take back a verdict yet", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
		}
	}
	now := time.Now()
	tries := 0
	maps.DeleteFunc(c.nextTries, func(_ kube.PodKey, h nextTry) bool { return now.Sub(h.until) > refusalBackoff.Longest })
	maps.DeleteFunc(c.evictions, func(_ api.Workload, e eviction) bool { return now.Sub(e.at) > recoverWithin })
	for _, cand := range c.candidates(now) {
		if pod, _ := c.Cache.Pod(cand.pod); pod != nil && c.due(cand.pod, now) && tries < maxTries {
			tries++
			c.finishTry(pod, cand, c.try(ctx, pod, cand))
		}
	}
}

func (c *Controller) due(pod kube.PodKey, now time.Time) bool {
	return !now.Before(c.nextTries[pod].until)
}

// candidates lists those for disks first. The figures of a node that has lost its stream may be old.
func (c *Controller) candidates(now time.Time) (candidates []candidate) {
	c.mu.Lock()
	maps.DeleteFunc(c.diskReports, func(node string, _ DiskReport) bool { return c.Cache.Node(node) == nil })
	reports := maps.Clone(c.diskReports)
	c.mu.Unlock()
	for node, report := range reports {
		if c.Agents.StreamingBoot(node) != "" {
			candidates = append(candidates, report.candidates(node)...)
		}
	}
	if !c.BackOff {
		return candidates
	}
	for _, pod := range c.Cache.PodsIn(LoopingPods) {
		if key := kube.KeyOf(pod); c.due(key, now) {
			if cand, ok := looping(pod, c.Pods.Evidence(key)); ok {
				candidates = append(candidates, cand)
			}
		}
	}
	return candidates
}

// finishTry tells of a try, and sets the time of the next.
func (c *Controller) finishTry(pod *corev1.Pod, cand candidate, r result) {
	h := nextTry{pause: c.nextTries[cand.pod].pause}
	if r.outcome == refused {
		h.pause = refusalBackoff.After(h.pause)
		r.wait = h.pause
	}
	h.until = time.Now().Add(r.wait)
	c.nextTries[cand.pod] = h
	if r.outcome == "" {
		return
	}
	c.Announcer.Remedy(pod, cand.cause, r.outcome, r.message(cand))
}
