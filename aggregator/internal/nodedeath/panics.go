package nodedeath

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/retries"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	// These bound the nodes that are handled at once. Unproven lines have slots of their own, so that forged ones cannot
	// delay a proven panic.
	provenSlots, unprovenSlots = 32, 8
	// maxWaitingBoots bounds a node's lines that wait.
	maxWaitingBoots = 4
	// unprovenPause spaces the challenges that a stream of forged lines causes for one node.
	unprovenPause = 5 * time.Second
	// priorityFor is how long other verdicts leave the API server to a panic. A node gets that once, when the budget is
	// spent on it, so a sequence that keeps failing cannot starve them.
	priorityFor = 2 * time.Second
	// stuckAfter is how long the attempts at one panic may fail before that is a problem.
	stuckAfter = time.Minute
)

// PanicConfig is what Panics works with.
type PanicConfig struct {
	Client     *apiclient.Client
	Cache      *kube.Cache
	Fencer     *fencing.Fencer
	PodRecords *podrecords.Store
	Announcer  *announce.Announcer
	Retries    *retries.Ledger
	Leader     *peers.Leader
	LastGasps  *lastgasp.Receiver
	Agents     *agents.Sessions
	// Outcomes counts panic lines by what came of them: a record's outcome, or "Dismissed".
	Outcomes *prometheus.CounterVec
	// OverBudget counts those that the budget left no room for.
	OverBudget prometheus.Counter
	// Latency is from a last gasp to the Node's deletion or its taint.
	Latency prometheus.Observer
	// Stuck is the number of panics whose attempts keep failing.
	Stuck prometheus.Gauge
}

// Panics acts on last gasps: it challenges the node, records the death, and has the node fenced. It handles each node's
// panic lines one at a time, and keeps one more waiting for each of its last few boots.
type Panics struct {
	PanicConfig

	provenSlots, unprovenSlots *semaphore.Weighted
	wake                       chan struct{}
	// leading is closed once this process may write. term is set by then, and ends when it no longer may.
	leading chan struct{}
	term    context.Context

	mu          sync.Mutex
	waiting     map[string][]gasp  // by node
	active      map[string]handler // by node
	lastFencing time.Time
}

// gasp is a panic line, and the circumstances of its arrival.
type gasp struct {
	lastgasp.Panic
	arrived time.Time
	// streamWorked says that the agent's stream was working, so that silence on it means something.
	streamWorked bool
	// resumed says that it comes from an unfinished record.
	resumed bool
}

// rank is the line's weight, with a proof that allows the short challenge above one that does not.
func (g gasp) rank() int {
	if g.Strong() {
		return g.Weight() + 1
	}
	return g.Weight()
}

// handler is the goroutine that works on a node's gasp.
type handler struct {
	rank   int
	cancel context.CancelFunc
}

// NewPanics returns a controller for panics.
func NewPanics(config PanicConfig) *Panics {
	return &Panics{
		PanicConfig:   config,
		provenSlots:   semaphore.NewWeighted(provenSlots),
		unprovenSlots: semaphore.NewWeighted(unprovenSlots),
		wake:          make(chan struct{}, 1),
		leading:       make(chan struct{}),
		waiting:       map[string][]gasp{},
		active:        map[string]handler{},
	}
}

// Report takes a panic line. It never waits.
func (c *Panics) Report(p lastgasp.Panic) { c.reportAt(p, time.Now()) }

func (c *Panics) reportAt(p lastgasp.Panic, arrived time.Time) {
	c.add(gasp{Panic: p, arrived: arrived, streamWorked: c.Agents.StreamingBoot(p.Node) != ""})
}

// UrgentUntil is when writes that can wait may go on. It is in the past unless a panicked node's pods are being failed.
func (c *Panics) UrgentUntil() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastFencing.Add(priorityFor)
}

func (c *Panics) takePriority() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastFencing = time.Now()
}

// add lets a line interrupt one of lower rank, and never the reverse. Of an oops's lines, the first counts. Proven
// panics of different boots are different deaths, so neither replaces the other.
func (c *Panics) add(g gasp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	competes := func(w gasp) bool { return w.BootID == g.BootID || !w.Proven() || !g.Proven() }
	wins := func(w gasp) bool { return competes(w) && (w.rank() > g.rank() || w.Inferred && g.Inferred) }
	if slices.ContainsFunc(c.waiting[g.Node], wins) {
		return
	}
	waiting := append(slices.DeleteFunc(c.waiting[g.Node], competes), g)
	c.waiting[g.Node] = waiting[max(len(waiting)-maxWaitingBoots, 0):]
	active, busy := c.active[g.Node]
	if !busy {
		c.signal()
	} else if g.rank() > active.rank {
		active.cancel()
	}
}

func (c *Panics) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Run handles panics until the context ends. It writes nothing before Lead is called.
func (c *Panics) Run(ctx context.Context) error {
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

func (c *Panics) dispatch(ctx context.Context, running *sync.WaitGroup) {
	defer watchdog.Turn(ctx, "panics")()
	c.mu.Lock()
	defer c.mu.Unlock()
	for node, waiting := range c.waiting {
		if _, busy := c.active[node]; busy {
			continue
		}
		g := waiting[0]
		c.waiting[node] = waiting[1:]
		if len(waiting) == 1 {
			delete(c.waiting, node)
		}
		ctx, cancel := context.WithCancel(ctx)
		c.active[node] = handler{g.rank(), cancel}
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

// handle makes attempts until one succeeds.
func (c *Panics) handle(ctx context.Context, g gasp) {
	slots := c.unprovenSlots
	if g.Weight() > 0 {
		slots = c.provenSlots
	}
	log := slog.With("node", g.Node, "proof", g.Proof)
	if g.Proven() && !g.resumed && !c.leads() {
		stop := c.startRelay(ctx, g, log)
		defer stop()
	}
	began := time.Now()
	done := &progress{}
	stuck := false
	retryForever(ctx, log, "cannot finish with a panic yet", func(ctx context.Context) error {
		if err := slots.Acquire(ctx, 1); err != nil {
			return err
		}
		defer slots.Release(1)
		if c.expired(g) {
			return nil
		}
		a := &attempt{Panics: c, progress: done, gasp: g, log: log, ledAtStart: c.leads()}
		err := a.run(ctx)
		if err != nil && ctx.Err() == nil && g.Weight() > 0 && c.leads() && time.Since(began) > stuckAfter {
			c.Announcer.Stuck(g.Node, err)
			if !stuck {
				c.Stuck.Inc()
			}
			stuck = true
		}
		return err
	})
	if stuck {
		c.Stuck.Dec()
	}
	if !g.Proven() {
		sleep(ctx, unprovenPause)
	}
}

func retryForever(ctx context.Context, log *slog.Logger, warning string, try func(context.Context) error) {
	backoff := timers.Backoff{First: 250 * time.Millisecond, Longest: 30 * time.Second}
	for pause := backoff.First; ; pause = backoff.After(pause) {
		err := try(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		log.Warn(warning, "error", err)
		sleep(ctx, pause)
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
