// Package panics acts on a node's last gasp: it challenges the node, records the death, fails the pods and deletes
// the Node. Each step can be repeated, so a sequence that was cut short is resumed by running it again.
package panics

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/ingest"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
)

const (
	// Nodes that are handled at once. Claims have places of their own, so that forged ones cannot delay a proven panic.
	maxProven, maxClaimed = 32, 8
	// claimPause spaces the challenges that a stream of forged lines causes for one node.
	claimPause         = 5 * time.Second
	minRetry, maxRetry = 250 * time.Millisecond, 30 * time.Second
	// rightOfWay is how long other verdicts leave the API server to a panic. A node gets it once, when the budget is spent on
	// it, so a sequence that keeps failing cannot starve them.
	rightOfWay = 2 * time.Second
)

// Config is what a Controller works with.
type Config struct {
	Policy      Policy
	Titus       bool
	Client      kubernetes.Interface // for reads, all of them from the API server
	Writer      *apiclient.Writer
	Agents      *ingest.Sessions
	KernelLog   func(lastgasp.Panic) string
	LocalVolume func(*corev1.Node) string
	Paused      func(context.Context) (bool, error)
	Budget      *Budget
	Registrar   *noderecords.Registrar
	Archive     *podrecords.Archive
	Herald      *podrecords.Herald
	Peers       Peers
	// Outcomes counts panic lines by what came of them: a record's outcome, or "Dismissed".
	Outcomes *prometheus.CounterVec
	// Refusals counts those that the budget left no room for.
	Refusals prometheus.Counter
	// Latency is from a last gasp to the Node's deletion or its taint.
	Latency prometheus.Observer
}

// Controller handles each node's panic lines one at a time, and keeps at most one more waiting.
type Controller struct {
	Config

	proven, claimed *semaphore.Weighted
	wake, leading   chan struct{}
	// endWithTerm is set before leading is closed.
	endWithTerm func(cancel func()) (stop func() bool)

	mu      sync.Mutex
	waiting map[string]gasp
	active  map[string]activity
	acted   time.Time // when the budget was last spent on a node
}

// gasp is a panic line, and the circumstances of its arrival.
type gasp struct {
	lastgasp.Panic
	arrived time.Time
	// streamWorked says that silence on the agent's stream is news.
	streamWorked bool
	resumed      bool
}

// rank is the weight, with a proof that allows the short challenge above one that does not.
func (g gasp) rank() int {
	if g.Strong() {
		return g.Weight() + 1
	}
	return g.Weight()
}

type activity struct {
	rank   int
	cancel context.CancelFunc
}

// New returns a controller.
func New(config Config) *Controller {
	return &Controller{
		Config: config, proven: semaphore.NewWeighted(maxProven), claimed: semaphore.NewWeighted(maxClaimed),
		wake: make(chan struct{}, 1), leading: make(chan struct{}), waiting: map[string]gasp{}, active: map[string]activity{},
	}
}

// Report takes a panic line. It never waits.
func (c *Controller) Report(p lastgasp.Panic) {
	c.add(gasp{Panic: p, arrived: time.Now(), streamWorked: c.Agents.Streaming(p.Node) != ""})
}

// UrgentUntil is when writes that can wait may go on. It is in the past unless a panicked node's pods are being failed.
func (c *Controller) UrgentUntil() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.acted.Add(rightOfWay)
}

func (c *Controller) takeRightOfWay() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acted = time.Now()
}

// add lets a line interrupt one of lower rank, and never the reverse. Of an oops's lines, the first counts.
func (c *Controller) add(g gasp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	active, busy := c.active[g.Node]
	if waiting, ok := c.waiting[g.Node]; ok && (waiting.rank() > g.rank() || waiting.Inferred && g.Inferred) {
		return
	}
	c.waiting[g.Node] = g
	if !busy {
		c.signal()
	} else if g.rank() > active.rank {
		active.cancel()
	}
}

func (c *Controller) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Run handles panics until the context ends. It writes nothing before Lead is called.
func (c *Controller) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.wake:
			c.dispatch(ctx, &running)
		}
	}
}

func (c *Controller) dispatch(ctx context.Context, running *sync.WaitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, g := range c.waiting {
		if _, busy := c.active[node]; busy {
			continue
		}
		delete(c.waiting, node)
		ctx, cancel := context.WithCancel(ctx)
		c.active[node] = activity{g.rank(), cancel}
		running.Go(func() {
			defer cancel()
			c.handle(ctx, g)
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.active, node)
			c.signal()
		})
	}
}

func (c *Controller) handle(ctx context.Context, g gasp) {
	places := c.claimed
	if g.Weight() > 0 {
		places = c.proven
	}
	log := slog.With("node", g.Node, "proof", g.Proof)
	if g.Proven() && !g.resumed && !c.leads() {
		var relaying sync.WaitGroup
		defer relaying.Wait()
		unsettled, stop := context.WithCancel(ctx)
		defer stop()
		relaying.Go(func() { c.relay(unsettled, g, log) })
	}
	retry(ctx, log, "cannot finish with a panic yet", func(ctx context.Context) error {
		if err := places.Acquire(ctx, 1); err != nil {
			return err
		}
		defer places.Release(1)
		if !c.leads() && !g.resumed && time.Since(g.arrived) > standbyFor {
			return nil
		}
		if err := (&attempt{Controller: c, gasp: g, log: log, ledAtStart: c.leads()}).run(ctx); !errors.Is(err, errSettled) {
			return err
		}
		return nil
	})
	if !g.Proven() {
		sleep(ctx, claimPause)
	}
}

func retry(ctx context.Context, log *slog.Logger, complaint string, try func(context.Context) error) {
	for pause := minRetry; ; pause = min(2*pause, maxRetry) {
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		log.Warn(complaint, "error", err)
		sleep(ctx, pause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
