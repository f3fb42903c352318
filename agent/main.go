// The agent runs on every node. It reports what the kernel and the disks know, and never writes to the API server.
package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/debug"
	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/exits"
	"epitaph.dev/epitaph/agent/internal/facts"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kmsg"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/lastboot"
	"epitaph.dev/epitaph/agent/internal/limits"
	"epitaph.dev/epitaph/agent/internal/logtail"
	"epitaph.dev/epitaph/agent/internal/nodefaults"
	"epitaph.dev/epitaph/agent/internal/oom"
	"epitaph.dev/epitaph/agent/internal/secrets"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/spool"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/uplink"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	targetName = "epitaph" // of the first netconsole target
	bootSuffix = ".boot"   // after the spool's name, for the file that remembers the previous boot
)

func main() {
	var o options
	program.Main(o.flags(), o.validate, o.run)
}

func (o *options) run(ctx context.Context) error {
	if o.uninstall {
		return o.cleanUp(ctx)
	}
	timers.CountFromNow()
	allowLateTimers()
	config, err := program.Cluster(o.kubeconfig)
	if err != nil {
		return err
	}
	client, err := kube.NewClient(config, o.namespace)
	if err != nil {
		return err
	}
	debugPort, debugErr := program.Listen(ctx, "debug-address", o.debugAddress)
	healthPort, healthErr := program.Listen(ctx, "health-address", o.healthAddress)
	bootID, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	root := host.Root(o.hostRoot)
	node, nodeErr := o.evictionNode(root)
	if err := errors.Join(debugErr, healthErr, bootErr, nodeErr); err != nil {
		return err
	}

	board := &sources.Board{}
	recent := &debug.Recent{}
	events := spool.Open(o.spool, board.Add("spool"))
	emit := func(event *epitaphv1.Event) {
		event.Node = o.node
		recent.Add(event)
		events.Append(event)
	}
	pods := client.Pods(o.node, events.AppendGone, board.Add("pods"))
	aggregators := client.Aggregators(o.names.Of(wire.Service), board.Add("endpoints"))
	missedLogs := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "epitaph_agent_missed_logs_total",
		Help: "Containers whose last words could not be read, or were withheld since their Secrets could not.",
	})
	gatherer := &facts.Gatherer{
		Root:        root,
		KubeletRoot: o.kubeletRoot,
		FindTree:    node.FindTree,
		Pods:        pods.List,
		Limits:      &limits.Watcher{FindTree: node.FindTree, Source: board.Add("limits"), NoEBPF: !o.ebpf},
		Usage:       &usage.Sampler{FindTree: node.FindTree, Pods: pods.List, PodsChanged: pods.Changed, Emit: emit},
		Faults:      &nodefaults.Log{Root: root},
	}
	followSecrets := func(context.Context) error { return nil }
	if o.lastWords {
		gatherer.Logs = logtail.New(logtail.Reader{
			Root:    root,
			PodLogs: o.podLogs,
			Bundles: bundles.NewHolder(root, board.Add("bundles")),
			Secrets: secrets.NewKeeper(root, o.kubeletRoot, pods, board.Add("secrets")),
			Send:    events.AppendLogTail,
			Missed:  missedLogs,
		})
		followSecrets = func(ctx context.Context) error {
			return program.RunAll(ctx, gatherer.Logs.Bundles.Run, gatherer.Logs.Secrets.Run)
		}
	}
	watcher := &exits.Watcher{FindTree: node.FindTree, Emit: emit, Source: board.Add("exits"), NoEBPF: !o.ebpf, AddFacts: gatherer.Add}
	watcher.Fallback = func(ctx context.Context) error {
		source := board.Add("oom")
		defer source.Remove()
		fallback := &oom.Watcher{FindTree: node.FindTree, Emit: emit, Source: source}
		return fallback.Run(ctx)
	}
	node.Pods = pods.List
	monitor := &eviction.Monitor{
		Observe:         node.Observe,
		Uses:            node.Uses,
		Config:          o.kubelet(root, config).Config,
		Emit:            emit,
		SignalsSource:   board.Add("signals"),
		ThresholdSource: board.Add("thresholds"),
	}
	limiter := walk.NewLimiter(o.walkRate)
	finder := &layers.Finder{Root: root, Source: board.Add("layers")}
	disks := diskmonitor.New(diskmonitor.Config{
		Root:       root,
		Layout:     diskmonitor.Layout{KubeletRoot: o.kubeletRoot, PodLogs: o.podLogs, ImageFS: o.imageFS},
		Level:      float64(o.diskLevel) / 100,
		Pods:       pods.List,
		Checks:     func() []eviction.Check { return monitor.Report().Thresholds },
		Emit:       emit,
		Source:     board.Add("filesystems"),
		Ledger:     &diskusage.Ledger{Root: root, Limiter: limiter, Source: board.Add("disk"), NoEBPF: !o.ebpf},
		Layers:     finder,
		Images:     &layers.Images{Finder: finder, Limiter: limiter},
		PodMetrics: o.podMetrics,
	})
	boot := strings.TrimSpace(string(bootID))
	gasp, err := o.newLastGasp(boot, aggregators, board)
	if err != nil {
		return err
	}
	present := state{board, gasp, disks, monitor}
	dialer := &uplink.TLSDialer{ServerName: wire.ServerName(o.namespace), Authority: client.Authority, TokenFile: o.tokenFile}
	link := &uplink.Uplink{
		Node:         o.node,
		BootID:       boot,
		Dial:         dialer.Dial,
		Aggregators:  aggregators.Current,
		Spool:        events,
		PreviousBoot: o.previousBoot(root, boot, board.Add("lastboot")),
		Source:       board.Add("uplink"),
		LastGasp:     gasp,
		Status:       present.status,
		Inspect:      present.inspect,
	}
	reporter := &kmsg.Reporter{Emit: emit, Source: board.Add("kmsg")}
	pages := debug.Pages{
		Node:     o.node,
		Level:    o.diskLevel,
		Pods:     pods.List,
		Disk:     disks.Report,
		History:  disks.History,
		Signals:  monitor.Report,
		Memory:   gatherer.Usage.Reports,
		Sources:  board.All,
		Coverage: gasp.coverage,
		Events:   recent,
	}
	// Ready does not wait for the aggregator, so that its outage cannot stall a rollout of the agents.
	ready := func() error { return board.Started("exits", "limits", "disk") }
	dog, ctx := watchdog.New(ctx)
	registry := metrics(events, board, disks, missedLogs, coverage.Metrics(gasp.coverage))
	health := program.Health(registry, dog.Check, ready)

	return program.RunAll(ctx,
		events.Run, pods.Run, aggregators.Run, link.Run,
		watcher.Run, reporter.Run, monitor.Run,
		gatherer.Limits.Run, gatherer.Usage.Run, gatherer.Faults.Run, followSecrets,
		disks.Ledger.Run, disks.Images.Run, disks.Run,
		gasp.netconsole.Run, gasp.ebpf.Run,
		func(ctx context.Context) error { return program.ServeHTTP(ctx, debugPort, pages.Handler()) },
		func(ctx context.Context) error { return program.ServeHTTP(ctx, healthPort, health) })
}

func (o *options) previousBoot(root host.Root, bootID string, source sources.Source) func() *epitaphv1.PreviousBoot {
	previous, err := lastboot.Load(o.spool+bootSuffix, bootID, lastboot.Folders(root), lastboot.KdumpPatterns(root))
	if err != nil {
		source.Fail(err)
	} else {
		source.OK("")
	}
	return func() *epitaphv1.PreviousBoot {
		if lastboot.IsRecent(previous) {
			return previous
		}
		return nil
	}
}

func (o *options) evictionNode(root host.Root) (*eviction.Node, error) {
	cgroupMount, cgroupErr := root.Path("/sys/fs/cgroup")
	nodeFS, nodeErr := root.Path(o.kubeletRoot)
	// statfs on a container's root gives the filesystem of its writable layer, wherever the runtime keeps that.
	imageFS := "/"
	var imageErr error
	if o.imageFS != "" {
		imageFS, imageErr = root.Path(o.imageFS)
	}
	findTree := func() (cgroups.Tree, error) { return cgroups.Find(cgroupMount) }
	return &eviction.Node{FindTree: findTree, NodeFS: nodeFS, ImageFS: imageFS}, errors.Join(cgroupErr, nodeErr, imageErr)
}

func (o *options) kubelet(root host.Root, config *rest.Config) eviction.Kubelet {
	kubelet := eviction.Kubelet{Address: net.JoinHostPort(o.kubeletIP, o.kubeletPort), Cluster: config}
	if !o.kubeletInsecure {
		kubelet.Trusted = func() (trusted []*x509.Certificate) {
			// A kubelet's certificate is either signed by the cluster's CA or self-signed, so one of these files may be missing.
			clusterCA, _ := os.ReadFile(config.CAFile)
			selfSigned, _ := root.ReadFile(cmp.Or(o.kubeletCA, path.Join(o.kubeletRoot, "pki/kubelet.crt")))
			for _, pem := range [][]byte{config.CAData, clusterCA, selfSigned} {
				certificates, _ := cert.ParseCertsPEM(pem)
				trusted = append(trusted, certificates...)
			}
			return trusted
		}
	}
	return kubelet
}

func metrics(events *spool.Spool, others ...prometheus.Collector) *prometheus.Registry {
	registry := program.NewRegistry()
	registry.MustRegister(others...)
	held := prometheus.GaugeOpts{Name: "epitaph_agent_spool_events", Help: "Events that the aggregator has not acknowledged."}
	promauto.With(registry).NewGaugeFunc(held, func() float64 {
		count, _ := events.Counts()
		return float64(count)
	})
	lost := prometheus.CounterOpts{
		Name: "epitaph_agent_spool_lost_events_total",
		Help: "Events dropped because the spool was full or damaged.",
	}
	promauto.With(registry).NewCounterFunc(lost, func() float64 {
		_, count := events.Counts()
		return float64(count)
	})
	return registry
}
