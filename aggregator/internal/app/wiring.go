package app

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"google.golang.org/grpc"

	"epitaph.dev/epitaph/aggregator/internal/adapt"
	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/drill"
	"epitaph.dev/epitaph/aggregator/internal/election"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/ingest"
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
	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	"epitaph.dev/epitaph/aggregator/internal/webhooks"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// addCluster makes the parts that know the cluster, the other replica and the agents.
func (a *Aggregator) addCluster() (err error) {
	o := a.options
	a.clients, err = newClients(a.env.API, o.Namespace, a.metrics.requests)
	if err != nil {
		return err
	}
	agentAccount := cmp.Or(o.AgentAccount, o.Names.Of(wire.Agent))
	a.issuer = &certs.Issuer{Client: a.clients.upkeep, Namespace: o.Namespace, Names: o.Names}
	a.cache, err = kube.NewCache(a.clients.pods, kube.Options{
		Namespace:     o.Namespace,
		AgentAccount:  agentAccount,
		PodLabels:     o.RecordLabels,
		JobLabels:     []string{cause.KueueLabel},
		NeedPod:       []func(*corev1.Pod) time.Time{podcontroller.NeedsPod, o.Remedies.NeedsPod},
		PodIndexes:    append([]kube.PodIndex{remedy.LoopingPods, remedy.UnevictedPods}, nodedeath.PodIndexes...),
		KeepEvent:     evidence.IsEvidence,
		KeepNotice:    evidence.IsNotice,
		KeepCondition: evidence.IsProblem,
	})
	if err != nil {
		return err
	}
	a.election, err = election.New(a.clients.upkeep, o.Namespace, o.Names.Of(wire.Service), a.env.Network.PeerAddress())
	if err != nil {
		return err
	}
	a.reviewer = auth.NewReviewer(a.clients.reviews, a.cache, o.Namespace, agentAccount)
	a.callers = callers.NewNotes()
	a.leader = peers.NewLeader(a.election, a.issuer, a.env.Network, a.callers)
	a.sessions = agents.NewSessions()
	a.lastGasps = lastgasp.NewReceiver(a.cache, a.issuer, a.sessions.Delivered, a.metrics.datagrams)
	return nil
}

// addOutputs makes the parts that store verdicts and tell of them.
func (a *Aggregator) addOutputs() {
	o := a.options
	a.hub = watch.NewHub(o.ClusterName)
	a.retries = retries.NewLedger(o.FreeRetries)
	a.announcer = &announce.Announcer{
		Cluster:       o.ClusterName,
		Namespace:     o.Namespace,
		Deployment:    o.Names.Of(wire.Service),
		Cache:         a.cache,
		Labels:        o.RecordLabels,
		Events:        announce.NewEventWriter(a.clients.events, a.metrics.droppedEvents),
		Log:           a.env.DeathLog,
		Hub:           a.hub,
		NameNeighbors: o.NameNeighbors,
		Counters:      a.metrics.announced,
	}
	a.records = &podrecords.Store{
		Client: a.clients.pods, Labels: o.RecordLabels, MaxAge: o.PodRecordAge, Refused: a.metrics.refusedRecords,
		Lost: a.metrics.lostRecords,
	}
	if o.LastWords {
		a.records.LastWords = podrecords.NewLastWordsPolicy()
	}
}

func (a *Aggregator) addNodeControllers() {
	a.fencer = fencing.New(fencing.Config{
		Policy:    a.options.Policy,
		Budget:    a.options.Budget,
		Titus:     a.options.Titus,
		Client:    a.clients.panics,
		Cache:     a.cache,
		Agents:    a.sessions,
		Announcer: a.announcer,
		Network:   a.env.Network,
	})
	a.panics = nodedeath.NewPanics(nodedeath.PanicConfig{
		Client:     a.clients.panics,
		Cache:      a.cache,
		Fencer:     a.fencer,
		PodRecords: a.records,
		Announcer:  a.announcer,
		Retries:    a.retries,
		Leader:     a.leader,
		LastGasps:  a.lastGasps,
		Agents:     a.sessions,
		Outcomes:   a.metrics.panics,
		OverBudget: a.metrics.overBudget,
		Latency:    a.metrics.panicLatency,
		Stuck:      a.metrics.stuckPanics,
	})
	a.nodes = nodedeath.NewMonitor(nodedeath.MonitorConfig{
		Cache:       a.cache,
		Client:      a.clients.pods,
		Announcer:   a.announcer,
		Agents:      a.sessions,
		Retries:     a.retries,
		Callers:     a.callers,
		SilentNodes: a.metrics.silentNodes,
	})
}

func (a *Aggregator) addPodControllers() {
	a.pods = podcontroller.New(podcontroller.Config{
		Cache:         a.cache,
		Client:        a.clients.pods,
		Records:       a.records,
		Announcer:     a.announcer,
		Titus:         a.options.Titus,
		NameNeighbors: a.options.NameNeighbors,
		Agents:        a.sessions,
		Retries:       a.retries,
		Callers:       a.callers,
		Panics:        a.panics,
		Latency:       a.metrics.verdictLatency,
		Hub:           a.hub,
		Overflows:     a.metrics.dropped.WithLabelValues("overflow"),
	})
	a.remedies = remedy.New(remedy.Config{
		Options:   a.options.Remedies,
		Titus:     a.options.Titus,
		Cache:     a.cache,
		Client:    a.clients.evictions,
		Announcer: a.announcer,
		Pods:      a.pods,
		Agents:    a.sessions,
	})
}

// addServices makes what answers on the ports.
func (a *Aggregator) addServices() {
	o := a.options
	a.deaths = adapt.NewDeaths(a.clients.events)
	a.webhooks = &webhooks.Server{
		Options: o.Webhooks, Names: o.Names, Client: a.clients.events, Cache: a.cache, Issuer: a.issuer, Leader: a.leader,
		Adapter: &adapt.Adapter{Caps: o.AdaptCaps, Deaths: a.deaths, Cache: a.cache, Client: a.clients.admissions, Announcer: a.announcer},
	}
	watchers := &watch.Service{
		Hub:      a.hub,
		Client:   a.clients.reviews,
		Reviewer: a.reviewer,
		Leader:   a.leader,
		Gaps:     a.metrics.gaps,
		Slots:    watch.NewSlots(),
	}
	streams := &ingest.Service{
		Reviewer:  a.reviewer,
		Sessions:  a.sessions,
		Cache:     a.cache,
		Pods:      a.pods,
		Nodes:     a.nodes,
		LastGasps: a.lastGasps,
		Issuer:    a.issuer,
		Announcer: a.announcer,
		Remedies:  a.remedies,
		Dropped:   a.metrics.dropped,
	}
	drills := drill.New(drill.Config{Reviewer: a.reviewer, Sessions: a.sessions, Cache: a.cache, Fencer: a.fencer, Leader: a.leader})
	register := func(to grpc.ServiceRegistrar) {
		epitaphv1.RegisterAgentServiceServer(to, streams)
		epitaphv1.RegisterWatchServiceServer(to, watchers)
		epitaphv1.RegisterNodeServiceServer(to, ingest.NewInspector(a.reviewer, a.sessions, a.cache))
		epitaphv1.RegisterDrillServiceServer(to, drills)
		epitaphv1.RegisterPeerServiceServer(to, &peers.Service{Issuer: a.issuer, Callers: a.callers, Panics: a.panics})
	}
	a.handlers = server.Handlers{
		TLS: a.issuer.TLSConfig(), Register: register, LastGasps: a.lastGasps, Panic: a.panics.Report, Webhooks: a.webhooks,
	}
	a.addGauges(watchers.Slots)
}
