package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/debug"
	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/exits"
	"epitaph.dev/epitaph/agent/internal/facts"
	"epitaph.dev/epitaph/agent/internal/host"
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
	"epitaph.dev/epitaph/internal/uplink"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// node is what all of the agent's parts share. Its methods make the parts.
type node struct {
	*options
	root                host.Root
	bootID, cgroupMount string
	board               *sources.Board
	recent              *debug.Recent
	events              *spool.Spool
	pods                *kube.Pods
}

func (o *options) newNode(client *kube.Client, bootID, cgroupMount string) *node {
	board := &sources.Board{}
	events := spool.Open(o.spool, board.Add("spool"))
	return &node{
		options: o, root: host.Root(o.hostRoot), bootID: bootID, cgroupMount: cgroupMount,
		board: board, recent: &debug.Recent{}, events: events, pods: client.Pods(o.node, events.AppendGone, board.Add("pods")),
	}
}

func (n *node) emit(event *epitaphv1.Event) {
	event.Node = n.node
	n.recent.Add(event, n.pods.List)
	n.events.Append(event)
}

func (n *node) findTree() (cgroups.Tree, error) { return cgroups.Find(n.cgroupMount) }

// deaths are the parts that see a container end, and find out why.
type deaths struct {
	exits      *exits.Watcher
	facts      *facts.Gatherer
	missedLogs prometheus.Counter
}

func (n *node) watchDeaths() deaths {
	missedLogs := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "epitaph_agent_missed_logs_total",
		Help: "Containers whose last words could not be read, or were withheld since their Secrets could not.",
	})
	held := bundles.NewHolder(n.root, n.board.Add("bundles"))
	gatherer := &facts.Gatherer{
		Root:        n.root,
		KubeletRoot: n.kubeletRoot,
		FindTree:    n.findTree,
		Pods:        n.pods.List,
		Bundles:     held,
		Limits:      &limits.Watcher{FindTree: n.findTree, Source: n.board.Add("limits"), NoEBPF: !n.ebpf},
		Usage:       &usage.Sampler{Root: n.root, FindTree: n.findTree, Pods: n.pods.List, PodsChanged: n.pods.Changed, Emit: n.emit},
		Faults:      &nodefaults.Log{Root: n.root},
		Logs:        n.newLogReader(held, missedLogs),
	}
	watcher := &exits.Watcher{
		FindTree: n.findTree, Emit: n.emit, Source: n.board.Add("exits"), NoEBPF: !n.ebpf, AddFacts: gatherer.Add, Fallback: n.watchOOMKills,
	}
	return deaths{watcher, gatherer, missedLogs}
}

// newLogReader returns nil where last words are switched off.
func (n *node) newLogReader(held *bundles.Holder, missed prometheus.Counter) *logtail.Reader {
	if !n.lastWords {
		return nil
	}
	return logtail.New(logtail.Reader{
		Root:    n.root,
		PodLogs: n.podLogs,
		Bundles: held,
		Secrets: secrets.NewKeeper(n.root, n.kubeletRoot, n.pods, n.board.Add("secrets")),
		Send:    n.events.AppendLogTail,
		Missed:  missed,
	})
}

// watchOOMKills runs while eBPF does not.
func (n *node) watchOOMKills(ctx context.Context) error {
	source := n.board.Add("oom")
	defer source.Remove()
	watcher := &oom.Watcher{FindTree: n.findTree, Emit: n.emit, Source: source}
	return watcher.Run(ctx)
}

func (d deaths) run(ctx context.Context) error {
	parts := []func(context.Context) error{d.exits.Run, d.facts.Limits.Run, d.facts.Usage.Run, d.facts.Faults.Run, d.facts.Bundles.Run}
	if logs := d.facts.Logs; logs != nil {
		parts = append(parts, logs.Secrets.Run)
	}
	return program.RunAll(ctx, parts...)
}

func (n *node) watchSignals(config *rest.Config) (*eviction.Monitor, error) {
	nodeFS, nodeErr := n.root.Path(n.kubeletRoot)
	// statfs on a container's root gives the filesystem of its writable layer, wherever the runtime keeps that.
	imageFS := "/"
	var imageErr error
	if n.imageFS != "" {
		imageFS, imageErr = n.root.Path(n.imageFS)
	}
	observed := &eviction.Node{FindTree: n.findTree, Pods: n.pods.List, NodeFS: nodeFS, ImageFS: imageFS}
	monitor := &eviction.Monitor{
		Observe:         observed.Observe,
		Uses:            observed.Uses,
		Config:          n.kubelet(n.root, config).Config,
		Emit:            n.emit,
		SignalsSource:   n.board.Add("signals"),
		ThresholdSource: n.board.Add("thresholds"),
	}
	return monitor, errors.Join(nodeErr, imageErr)
}

func (n *node) watchDisks(signals *eviction.Monitor) *diskmonitor.Monitor {
	limiter := walk.NewLimiter(n.walkRate)
	finder := &layers.Finder{Root: n.root, Source: n.board.Add("layers")}
	return diskmonitor.New(diskmonitor.Config{
		Root:       n.root,
		Layout:     diskmonitor.Layout{KubeletRoot: n.kubeletRoot, PodLogs: n.podLogs, ImageFS: n.imageFS},
		Level:      float64(n.diskLevel) / 100,
		Pods:       n.pods.List,
		Checks:     func() []eviction.Check { return signals.Report().Thresholds },
		Emit:       n.emit,
		Source:     n.board.Add("filesystems"),
		Ledger:     &diskusage.Ledger{Root: n.root, Limiter: limiter, Source: n.board.Add("disk"), NoEBPF: !n.ebpf},
		Layers:     finder,
		Images:     &layers.Images{Finder: finder, Limiter: limiter},
		PodMetrics: n.podMetrics,
	})
}

func (n *node) newUplink(client *kube.Client, aggregators *kube.Aggregators, present state) *uplink.Uplink {
	dialer := &uplink.TLSDialer{ServerName: wire.ServerName(n.namespace), Authority: client.Authority, TokenFile: n.tokenFile}
	return &uplink.Uplink{
		Node:         n.node,
		BootID:       n.bootID,
		Dial:         dialer.Dial,
		Aggregators:  aggregators.Current,
		Spool:        n.events,
		PreviousBoot: n.previousBoot(n.root, n.bootID, n.board.Add("lastboot")),
		Source:       n.board.Add("uplink"),
		LastGasp:     present.gasp,
		Status:       present.status,
		Inspect:      present.inspect,
	}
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

func (o *options) kubelet(root host.Root, config *rest.Config) eviction.Kubelet {
	kubelet := eviction.Kubelet{Address: net.JoinHostPort(o.kubeletIP, o.kubeletPort), Cluster: config, Hugepages: eviction.Hugepages}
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
