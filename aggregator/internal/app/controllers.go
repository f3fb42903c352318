package app

import (
	"cmp"

	"google.golang.org/grpc"

	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/drill"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/ingest"
	"epitaph.dev/epitaph/aggregator/internal/nodedeath"
	"epitaph.dev/epitaph/aggregator/internal/peers"
	"epitaph.dev/epitaph/aggregator/internal/podcontroller"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	"epitaph.dev/epitaph/aggregator/internal/retries"
	"epitaph.dev/epitaph/aggregator/internal/server"
	"epitaph.dev/epitaph/aggregator/internal/server/auth"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/aggregator/internal/webhooks"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func (a *Aggregator) addControllers() {
	a.announcer = &announce.Announcer{
		Cluster:       a.options.ClusterName,
		Namespace:     a.options.Namespace,
		Deployment:    a.options.Names.Of(wire.Service),
		Cache:         a.cache,
		Labels:        a.options.RecordLabels,
		Events:        announce.NewEventWriter(a.clients.events, a.metrics.droppedEvents),
		Log:           a.env.DeathLog,
		Publish:       a.hub.Publish,
		NameNeighbors: a.options.NameNeighbors,
		Counters:      a.metrics.announced,
	}
	a.retries = retries.NewLedger(a.options.FreeRetries)
	a.peers = &peers.Peers{
		Leads:         a.election.Leads,
		LeaderAddress: a.election.LeaderAddress,
		DialLeader:    a.dialLeader,
		Token:         func() string { return a.issuer.Root().PeerToken() },
		Callers:       callers.NewNotes(),
		TakeRelayed:   func(request *epitaphv1.RelayRequest) error { return a.panics.TakeRelayed(request) },
	}
	a.webhooks = &webhooks.Server{
		Options: a.options.Webhooks, Names: a.options.Names, Client: a.clients.events, Cache: a.cache, Issuer: a.issuer, Note: a.peers.Note,
	}
	records := &podrecords.Store{
		Client: a.clients.pods, Labels: a.options.RecordLabels, MaxAge: a.options.PodRecordAge, Refused: a.metrics.refusedRecords,
		Lost: a.metrics.lostRecords,
	}
	if a.options.LastWords {
		records.LastWords = podrecords.NewLastWordsPolicy()
	}
	a.addNodeControllers(records)
	a.addPodControllers(records)
}

func (a *Aggregator) addNodeControllers(records *podrecords.Store) {
	a.fencer = &fencing.Fencer{
		Policy: a.options.Policy,
		Budget: &fencing.Budget{
			BudgetLimits: a.options.Budget,
			NodeCount:    a.cache.NodeCount,
			NodeExists:   func(node string) bool { return a.cache.Node(node) != nil },
		},
		Titus:       a.options.Titus,
		Client:      a.clients.panics,
		Cache:       a.cache,
		Agents:      a.sessions,
		Announcer:   a.announcer,
		DialKubelet: a.env.Network.DialKubelet,
		Paused:      a.paused,
	}
	a.panics = nodedeath.NewPanics(nodedeath.PanicConfig{
		Client:        a.clients.panics,
		Cache:         a.cache,
		Fencer:        a.fencer,
		PodRecords:    records,
		Announcer:     a.announcer,
		Retries:       a.retries,
		SendToLeader:  a.peers.SendLastGasp,
		KeepLog:       a.lastGasps.KeepLog,
		StreamingBoot: a.sessions.StreamingBoot,
		KernelLog:     a.lastGasps.Log,
		Outcomes:      a.metrics.panics,
		OverBudget:    a.metrics.overBudget,
		Latency:       a.metrics.panicLatency,
		Stuck:         a.metrics.stuckPanics,
	})
	a.nodes = &nodedeath.Monitor{
		Cache:         a.cache,
		Client:        a.clients.pods,
		Announcer:     a.announcer,
		StreamingBoot: a.sessions.StreamingBoot,
		Paused:        a.paused,
		Retries:       a.retries,
		Callers:       a.peers.Callers,
		SilentNodes:   a.metrics.silentNodes,
	}
}

func (a *Aggregator) addPodControllers(records *podrecords.Store) {
	a.pods = podcontroller.New(podcontroller.Config{
		Cache:         a.cache,
		Client:        a.clients.pods,
		Records:       records,
		Announcer:     a.announcer,
		Titus:         a.options.Titus,
		NameNeighbors: a.options.NameNeighbors,
		AgentSynced:   a.agentSynced,
		Retries:       a.retries,
		Callers:       a.peers.Callers,
		NotBefore:     a.panics.UrgentUntil,
		Latency:       a.metrics.verdictLatency,
		Overflow: func(node string) {
			a.metrics.dropped.WithLabelValues("overflow").Inc()
			a.hub.Lose(node)
		},
	})
	a.remedies = remedy.New(remedy.Config{
		Options:       a.options.Remedies,
		Titus:         a.options.Titus,
		Cache:         a.cache,
		Client:        a.clients.evictions,
		Announcer:     a.announcer,
		Evidence:      a.pods.Evidence,
		StreamingBoot: a.sessions.StreamingBoot,
		Paused:        a.paused,
	})
}

// handlers makes the gRPC services.
func (a *Aggregator) handlers() server.Handlers {
	agentAccount := cmp.Or(a.options.AgentAccount, a.options.Names.Of(wire.Agent))
	reviewer := auth.NewReviewer(a.clients.reviews, a.options.Namespace, agentAccount)
	a.watchers = &watch.Service{
		Hub:        a.hub,
		Client:     a.clients.reviews,
		Reviewer:   reviewer,
		Leads:      a.election.Leads,
		DialLeader: a.dialLeader,
		Gaps:       a.metrics.gaps,
		Slots:      watch.NewSlots(),
	}
	agents := &ingest.Service{
		Reviewer:  reviewer,
		Sessions:  a.sessions,
		Cache:     a.cache,
		Leading:   a.election.Won(),
		Pods:      a.pods,
		Rebooted:  a.nodes.ReportBoot,
		LastGasps: a.lastGasps,
		Keys:      a.bootKeys,
		Announcer: a.announcer,
		Remedies:  a.remedies,
		Dropped:   a.metrics.dropped,
	}
	drills := drill.New(drill.Config{
		Reviewer: reviewer, Sessions: a.sessions, Cache: a.cache, Fencer: a.fencer, Leads: a.election.Leads, DialLeader: a.dialLeader,
	})
	register := func(to grpc.ServiceRegistrar) {
		epitaphv1.RegisterAgentServiceServer(to, agents)
		epitaphv1.RegisterWatchServiceServer(to, a.watchers)
		epitaphv1.RegisterNodeServiceServer(to, ingest.NewInspector(reviewer, a.sessions, a.cache))
		epitaphv1.RegisterDrillServiceServer(to, drills)
		epitaphv1.RegisterPeerServiceServer(to, a.peers)
	}
	return server.Handlers{
		TLS: a.issuer.TLSConfig(), Register: register, LastGasps: a.lastGasps, Panic: a.panics.Report, Webhooks: a.webhooks,
	}
}
