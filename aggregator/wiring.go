package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/retry"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/deaths"
	"epitaph.dev/epitaph/aggregator/internal/ingest"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/lastgasp"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/panics"
	"epitaph.dev/epitaph/aggregator/internal/podcontroller"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/internal/program"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// parts are the aggregator's, each made after those that it needs.
type parts struct {
	issuer   *certs.Issuer
	cache    *kube.Cache
	election *election
	recorder record.EventRecorder
	hub      *watch.Hub
	sessions *ingest.Sessions
	senders  *lastgasp.Senders

	judge    *podcontroller.Judge
	panics   *panics.Controller
	deaths   *deaths.Monitor
	remedies *remedy.Controller
	watchers *watch.Service
}

// serve runs what every replica does: it fills its cache, and listens to the agents and the kernels. The rest waits
// for the leader's Lease.
func (a *aggregator) serve(ctx context.Context) (err error) {
	p := &parts{issuer: &certs.Issuer{Writer: a.upkeep.writer, Namespace: a.namespace}, recorder: a.events.writer.Events(ctx), hub: watch.NewHub(), sessions: &ingest.Sessions{}}
	p.issuer.Replaced = func() { p.sessions.SendKeys(p.bootKeys) }
	if err := retry.OnError(retry.DefaultRetry, apierrors.IsAlreadyExists, func() error { return p.issuer.Refresh(ctx) }); err != nil { // the other replica was first
		return err
	}
	p.cache, err = kube.NewCache(a.pods.client, a.pods.writer.RecordSource(), a.recordLabels)
	if err != nil {
		return err
	}
	p.election, err = newElection(a.upkeep.client, a.namespace, a.peerAddress())
	if err != nil {
		return err
	}
	p.senders = lastgasp.NewSenders(lastgasp.Cluster{NodesAt: p.cache.NodesAt, Node: p.cache.Node, Keys: p.bootKeys}, a.metrics.datagrams)
	p.senders.Delivered = p.sessions.Delivered
	a.addControllers(p)
	server := a.newServices(p)
	if err := errors.Join(p.cache.OnNodeChange(p.forgetNode), p.cache.Start(ctx)); err != nil {
		return err
	}
	a.metrics.follow(p, &a.budget, a.netconsolePort)

	a.ready.Store(true)
	defer a.ready.Store(false)
	return program.RunAll(ctx, p.issuer.Run, p.panics.Run, p.hub.Run,
		func(ctx context.Context) error { return p.senders.Serve(ctx, a.netconsolePort, p.panics.Report) },
		func(ctx context.Context) error { return a.serveLastGasps(ctx, p) },
		func(ctx context.Context) error { return a.serveGRPC(ctx, server) },
		func(ctx context.Context) error {
			return p.election.run(ctx, func(ctx context.Context) error { return a.lead(ctx, p) })
		})
}

func (a *aggregator) lead(ctx context.Context, p *parts) error {
	slog.Info("leading", "on-panic", a.policy.Mode, "remedies", a.remedies)
	// The agents come back within their longest pause, and then as fast as their tokens are reviewed.
	allBack := time.Now().Add(25*time.Second + time.Duration(p.cache.NodeCount())*time.Second*2/reviewsPerSecond)
	p.judge.Briefed = func(node string) bool { return time.Now().After(allBack) || p.sessions.Settled(node) }
	podTrimmer := &podrecords.Trimmer{Config: a.config, Writer: a.events.writer, MaxAge: a.recordAge, MaxCount: a.recordCount}
	nodeTrimmer := &noderecords.Trimmer{Cache: p.cache, Writer: a.events.writer, MaxAge: a.nodeRecordAge, MaxCount: a.nodeRecordCount, BudgetWindow: a.budget.Window}
	return program.RunAll(ctx, p.panics.Lead, p.judge.Run, p.deaths.Run, p.remedies.Run, podTrimmer.Run, nodeTrimmer.Run,
		func(ctx context.Context) error { return a.keepDrainable(ctx, p.cache.NodeCount) })
}

func (a *aggregator) addControllers(p *parts) {
	m := a.metrics
	archive := &podrecords.Archive{Writer: a.pods.writer, Labels: a.recordLabels, Refused: m.refused}
	herald := &podrecords.Herald{
		Cluster: a.clusterName, Events: p.recorder, Publish: p.hub.Publish, Verdicts: m.verdicts, Terminations: m.terminations, Log: slog.New(slog.NewJSONHandler(os.Stdout, nil)),
	}
	registrar := &noderecords.Registrar{Cache: p.cache, Events: p.recorder, Publish: p.hub.Publish, Deaths: m.deaths}
	a.budget.Nodes = p.cache.NodeCount
	a.budget.Exists = func(node string) bool { return p.cache.Node(node) != nil }
	p.panics = panics.New(panics.Config{
		Policy: a.policy, Budget: &a.budget, Paused: a.paused, Client: a.panics.client, Writer: a.panics.writer, Agents: p.sessions, KernelLog: p.senders.Log,
		LocalVolume: p.cache.LocalVolume, Registrar: registrar, Archive: archive, Herald: herald, Titus: a.titus,
		Outcomes: m.panics, Refusals: m.overBudget, Latency: m.panicLatency,
		Peers: panics.Peers{Leader: p.election.leaderAddress, TLS: p.issuer.PeerConfig, Token: func() string { return p.issuer.Root().PeerToken() }, KeepLog: p.senders.KeepLog},
	})
	p.judge = podcontroller.New(podcontroller.Config{
		Cache: p.cache, Writer: a.pods.writer, Archive: archive, Herald: herald, Titus: a.titus, NameNeighbors: a.nameNeighbors, Latency: m.verdictLatency,
		NotBefore: p.panics.UrgentUntil, Overflow: func(node string) { m.dropped.WithLabelValues("overflow").Inc(); p.hub.Lose(node) },
	})
	p.deaths = &deaths.Monitor{
		Cache: p.cache, Client: a.pods.client, Writer: a.pods.writer, Registrar: registrar, Streaming: p.sessions.Streaming, Paused: a.paused, Silent: m.silent,
	}
	p.remedies = remedy.New(remedy.Config{
		Options: a.remedies, Titus: a.titus, Cache: p.cache, Client: a.evictions.client, Writer: a.evictions.writer, Herald: herald,
		Evidence: p.judge.Evidence, Streaming: p.sessions.Streaming, Paused: a.paused, Tries: m.remedies,
	})
}

func (a *aggregator) newServices(p *parts) *grpc.Server {
	reviewer := auth.NewReviewer(a.reviews.client, a.namespace, a.agentAccount)
	server := newServer(p.issuer)
	p.watchers = &watch.Service{Hub: p.hub, Records: a.reviews.writer, Reviewer: reviewer, Gaps: a.metrics.gaps, Leader: func() watch.Leader {
		return watch.Leader{Self: p.election.leads(), Address: p.election.leaderAddress(), TLS: p.issuer.PeerConfig()}
	}}
	epitaphv1.RegisterWatchServiceServer(server, p.watchers)
	epitaphv1.RegisterNodeServiceServer(server, &ingest.Inspector{Reviewer: reviewer, Sessions: p.sessions, Cache: p.cache})
	epitaphv1.RegisterPeerServiceServer(server, &panics.PeerService{Controller: p.panics})
	epitaphv1.RegisterAgentServiceServer(server, &ingest.Service{
		Reviewer: reviewer, Sessions: p.sessions, Cache: p.cache, Senders: p.senders, Keys: p.bootKeys, Dropped: a.metrics.dropped,
		Leading: p.election.won, Judge: p.judge, Rebooted: p.deaths.Report, Remedies: p.remedies, Publish: p.hub.Publish,
		Warnings: &announce.Announcer{Events: p.recorder, Count: a.metrics.warnings, KernelReports: a.metrics.kernelReports, NameNeighbors: a.nameNeighbors},
	})
	return server
}

func (p *parts) bootKeys(node, bootID string) *epitaphv1.BootKeys {
	return p.issuer.Root().BootKeys(node, bootID)
}

func (p *parts) forgetNode(before, now *corev1.Node) {
	if now == nil {
		p.sessions.Forget(before.Name)
		p.senders.Forget(before.Name)
	}
}

// paused asks the API server each time, so that the switch needs no cache to be current.
func (a *aggregator) paused(ctx context.Context) (bool, error) {
	_, err := a.panics.client.CoreV1().ConfigMaps(a.namespace).Get(ctx, api.PauseConfigMap, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return true, fmt.Errorf("look for the ConfigMap %s: %w", api.PauseConfigMap, err)
	}
	return err == nil, nil
}
