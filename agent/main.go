// The agent runs on every node. It reports what the kernel and the disks know, and never writes to the API server.
package main

import (
	"context"
	"errors"
	"net/http/pprof"
	"os"
	"runtime"
	"strings"

	dto "github.com/prometheus/client_model/go"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/debug"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kmsg"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/program"
	"epitaph.dev/epitaph/internal/spool"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	targetName = "epitaph" // of the first netconsole target
	bootSuffix = ".boot"   // after the spool's name, for the file that remembers the previous boot
)

func main() {
	runtime.MemProfileRate = 0 // its tables would stay in memory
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
	cgroupMount, cgroupErr := root.Path("/sys/fs/cgroup")
	if err := errors.Join(debugErr, healthErr, bootErr, cgroupErr); err != nil {
		return err
	}

	n := o.newNode(client, strings.TrimSpace(string(bootID)), cgroupMount)
	deaths := n.watchDeaths()
	monitor, err := n.watchSignals(config)
	if err != nil {
		return err
	}
	disks := n.watchDisks(monitor)
	aggregators := client.Aggregators(o.names.Of(wire.Service), n.board.Add("endpoints"))
	gasp, err := o.newLastGasp(n.bootID, aggregators, n.board)
	if err != nil {
		return err
	}
	link := n.newUplink(client, aggregators, state{n.board, gasp, disks, monitor, deaths.facts})
	reporter := &kmsg.Reporter{Emit: n.emit, Source: n.board.Add("kmsg")}
	pages := debug.Pages{
		Node:     o.node,
		Level:    o.diskLevel,
		Pods:     n.pods.List,
		Disk:     disks.Report,
		History:  disks.History,
		Signals:  monitor.Report,
		Memory:   deaths.facts.Usage.Reports,
		Sources:  n.board.All,
		Coverage: gasp.coverage,
		Events:   n.recent,
	}
	// Ready does not wait for the aggregator, so that its outage cannot stall a rollout of the agents.
	ready := func() error { return n.board.Started("exits", "limits", "disk") }
	dog, ctx := watchdog.New(ctx)
	registry := metrics(n.events, n.board, disks, deaths.missedLogs, coverage.Metrics(gasp.coverage))
	health := program.Health(together(registry, disks), dog.Check, ready)
	if o.pprof {
		health.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}

	return program.RunAll(ctx,
		n.events.Run, n.pods.Run, aggregators.Run, link.Run,
		deaths.run, reporter.Run, monitor.Run,
		disks.Ledger.Run, disks.Images.Run, disks.Run,
		gasp.netconsole.Run, gasp.ebpf.Run,
		func(ctx context.Context) error { return program.ServeHTTP(ctx, debugPort, pages.Handler()) },
		func(ctx context.Context) error { return program.ServeHTTP(ctx, healthPort, health) })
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

// together joins gatherers that share no name, without the second round of checks that prometheus.Gatherers makes.
func together(first, second prometheus.Gatherer) prometheus.GathererFunc {
	return func() ([]*dto.MetricFamily, error) {
		some, firstErr := first.Gather()
		more, secondErr := second.Gather()
		return append(some, more...), errors.Join(firstErr, secondErr)
	}
}
