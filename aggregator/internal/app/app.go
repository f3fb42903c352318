// Package app wires the aggregator's parts together, and runs them.
package app

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/adapt"
	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/election"
	"epitaph.dev/epitaph/aggregator/internal/failedjobs"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/nodedeath"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/podcontroller"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/retries"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/aggregator/internal/webhooks"
	"epitaph.dev/epitaph/internal/apiretry"
	"epitaph.dev/epitaph/internal/program"
)

// Aggregator is one replica. Its parts are listed in the order in which they are made.
type Aggregator struct {
	options Options
	env     Environment
	metrics metrics
	clients clients
	ready   atomic.Bool

	issuer    *certs.Issuer
	cache     *kube.Cache
	election  *election.Election
	reviewer  *auth.Reviewer
	callers   *callers.Notes
	leader    *peers.Leader
	hub       *watch.Hub
	sessions  *agents.Sessions
	lastGasps *lastgasp.Receiver
	retries   *retries.Ledger
	announcer *announce.Announcer
	records   *podrecords.Store
	deaths    *adapt.Deaths
	webhooks  *webhooks.Server
	fencer    *fencing.Fencer
	panics    *nodedeath.Panics
	nodes     *nodedeath.Monitor
	pods      *podcontroller.Controller
	remedies  *remedy.Controller
	handlers  server.Handlers
}

// New returns an aggregator that has yet to make a request. Each part gets only parts that were made before it.
func New(options Options, env Environment) (*Aggregator, error) {
	a := &Aggregator{options: options, env: env, metrics: newMetrics(env.Registry)}
	if err := a.addCluster(); err != nil {
		return nil, err
	}
	a.addOutputs()
	a.addNodeControllers()
	a.addPodControllers()
	a.addServices()
	return a, errors.Join(a.cache.OnNodeChange(a.forgetNode), a.cache.OnAgentGone(a.sessions.AgentGone))
}

// Ready says why the agents should not turn to this aggregator yet, or returns nil. A leader is ready as soon as it would
// act on a panic. A standby waits for the pods too, so that a rollout does not stop the leader before that.
func (a *Aggregator) Ready() error {
	switch {
	case !a.ready.Load():
		return errors.New("listing the nodes")
	case !a.election.Leads() && !a.cache.IsListed():
		return errors.New("listing the pods")
	}
	return nil
}

// Run does what every replica does: it fills its cache, and listens to the agents and the kernels. The rest waits for
// the leader's Lease.
func (a *Aggregator) Run(ctx context.Context) error {
	defer a.pods.Close()
	defer a.nodes.Close()
	defer a.leader.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// "Already exists" means that the other replica made the authority first.
	err := apiretry.If(apierrors.IsAlreadyExists, func() error { return a.issuer.Refresh(ctx) })
	if err != nil {
		return err
	}
	a.reviewer.ReadKeys(ctx)
	if err := a.cache.FollowNodes(ctx); err != nil {
		return err
	}
	a.ready.Store(true)
	defer a.ready.Store(false)
	return program.RunAll(ctx, a.cache.FollowPods, a.reviewer.Run, a.panics.Run, a.hub.Run, a.announcer.Events.Run, a.followDeaths,
		func(ctx context.Context) error { return a.issuer.Run(ctx, a.sessions.SendKeys) },
		func(ctx context.Context) error { return a.env.Network.Serve(ctx, a.handlers) },
		func(ctx context.Context) error { return a.election.Run(ctx, a.lead) })
}

func (a *Aggregator) followDeaths(ctx context.Context) error {
	if !a.options.Webhooks.AdaptRetries {
		return nil
	}
	return a.deaths.Run(ctx)
}

func (a *Aggregator) lead(ctx context.Context) error {
	o := a.options
	slog.Info("leading", "on-panic", o.Policy.Mode, "remedies", o.Remedies)
	podTrimmer := &podrecords.Trimmer{Client: a.clients.events, MaxAge: o.PodRecordAge, MaxCount: o.PodRecords, Lost: a.metrics.lostRecords}
	nodeTrimmer := &nodedeath.Trimmer{
		Cache: a.cache, Client: a.clients.events, MaxAge: o.NodeRecordAge, MaxCount: o.NodeRecords, BudgetWindow: o.Budget.Window,
	}
	return program.RunAll(ctx,
		a.panics.Lead, a.nodes.Run, a.judgePods, podTrimmer.Run, nodeTrimmer.Run,
		a.keepDrainable, a.webhooks.Publish, a.reportPause,
		func(ctx context.Context) error { return a.retries.Run(ctx, a.clients.pods, o.Namespace) })
}

// judgePods begins once the pods are listed. Until then the agents keep their events.
func (a *Aggregator) judgePods(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-a.cache.Listed():
	}
	// The agents come back within their longest pause, and then as fast as a busy API server reviews their tokens.
	const longestPause, slowReview = 25 * time.Second, 20 * time.Millisecond
	a.sessions.Lead(time.Now().Add(longestPause + time.Duration(a.cache.NodeCount())*slowReview))
	jobs := &failedjobs.Controller{Cache: a.cache, Client: a.clients.events, Records: a.records, Announcer: a.announcer}
	return program.RunAll(ctx, a.pods.Run, a.remedies.Run, jobs.Run)
}

func (a *Aggregator) forgetNode(before, now *corev1.Node) {
	if now == nil {
		a.sessions.Forget(before.Name)
		a.lastGasps.Forget(before.Name)
	}
}

// reportPause keeps the metric current, so that a pause is not forgotten.
func (a *Aggregator) reportPause(ctx context.Context) error {
	const interval = 30 * time.Second
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, interval)
		defer cancel()
		paused, err := a.clients.events.Paused(ctx)
		switch {
		case err != nil: // the metric keeps its value
		case paused:
			a.metrics.paused.Set(1)
		default:
			a.metrics.paused.Set(0)
		}
	}, interval)
	return nil
}
