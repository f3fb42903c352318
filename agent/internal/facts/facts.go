// Package facts adds what the node knows to a container's exit, while its cgroups and mounts are still there.
package facts

import (
	"cmp"
	"context"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/limits"
	"epitaph.dev/epitaph/agent/internal/logtail"
	"epitaph.dev/epitaph/agent/internal/mounts"
	"epitaph.dev/epitaph/agent/internal/nodefaults"
	"epitaph.dev/epitaph/agent/internal/usage"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/bpf"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Gatherer asks each source.
type Gatherer struct {
	Root        host.Root
	KubeletRoot string
	FindTree    func() (cgroups.Tree, error)
	Pods        func() []kube.Pod
	Limits      *limits.Watcher
	Usage       *usage.Sampler
	Faults      *nodefaults.Log
	Bundles     *bundles.Holder
	// Logs is nil where last words are switched off.
	Logs *logtail.Reader
}

// ending is one container's. Whatever has gone already is empty.
type ending struct {
	raw               bpf.Exit
	exit              *epitaphv1.ContainerExit
	pod               kube.Pod
	tree              cgroups.Tree
	podFolder, folder string
	mounts            func() mounts.Table
}

// Add fills in the facts of an exit's event, and has the container's log read. A clean exit only learns whether it is a sandbox's.
func (g *Gatherer) Add(ctx context.Context, raw bpf.Exit, event *epitaphv1.Event) {
	exit := event.GetContainerExit()
	if exit == nil {
		return
	}
	config, _ := g.Bundles.Config(exit.GetContainerId()) // without it, it counts as a container with no settings
	exit.Sandbox = config.IsSandbox()
	failed := exit.GetExitCode() != 0
	if !failed && exit.StopSignal == nil && exit.ChildCrash == nil {
		return
	}
	e := g.locate(raw, event)
	for _, c := range e.pod.Containers {
		if c.ID == exit.GetContainerId() {
			exit.Container = c.Name
		}
	}
	container := limits.Container{Mounts: e.mounts, ProcessLimit: e.processLimit, MountPaths: e.pod.MountPaths}
	facts := &epitaphv1.Facts{
		Memory:     g.memory(e),
		Limit:      g.Limits.Explain(raw, container),
		Crash:      g.Limits.CrashSite(raw, container),
		Connection: g.Limits.Connection(raw),
	}
	if failed {
		exit.LostPeers = g.Limits.LostPeers(raw)
	}
	ended := event.GetTime().AsTime()
	if g.Logs != nil && !exit.GetSandbox() {
		started := ended.Add(-exit.GetLifetime().AsDuration())
		reading := g.Logs.Exited(ctx, logtail.Exit{PodUID: e.pod.UID, ContainerID: exit.GetContainerId(), Started: started, Ended: ended})
		exit.WordsFollow = reading && !e.pod.NoLastWords
		facts.Heap = heapSetting(config.Process.Args, config.Process.Env)
	}
	if stop := exit.GetStopSignal(); stop != nil {
		facts.Activity, facts.Shutdown = g.Usage.Activity(exit.GetContainerId(), ended.Add(-stop.GetBeforeExit().AsDuration()), ended)
		facts.Listening = g.Limits.Listening(raw.CgroupID, raw.Stop.Time)
	}
	// ext4 reports that as a lack of space.
	if kind := facts.GetLimit().GetKind(); failed && (kind == "" || kind == api.LimitNoSpace || kind == api.LimitReadOnly) {
		facts.Limit = cmp.Or(e.noInodes(), facts.GetLimit())
	}
	if percent := g.Usage.ThrottledPercent(exit.GetContainerId()); percent > 0 {
		facts.Throttling = &epitaphv1.Throttling{Percent: percent}
	}
	facts.NodeFault = g.Faults.Explain(g.failure(e))
	if proto.Size(facts) > 0 {
		exit.Facts = facts
	}
}

func (g *Gatherer) locate(raw bpf.Exit, event *epitaphv1.Event) ending {
	e := ending{raw: raw, exit: event.GetContainerExit(), pod: kube.Pod{UID: event.GetPod().GetUid()}}
	pods := g.Pods()
	if i := slices.IndexFunc(pods, func(pod kube.Pod) bool { return pod.UID == e.pod.UID }); i >= 0 {
		e.pod = pods[i]
	}
	if tree, err := g.FindTree(); err == nil {
		e.tree = tree
		e.podFolder = tree.PodFolder(raw.PodCgroup)
	}
	if e.podFolder != "" {
		e.folder = filepath.Join(e.podFolder, raw.ContainerCgroup)
	}
	e.mounts = sync.OnceValue(func() mounts.Table {
		return mounts.Read(g.Root, e.pod.UID, slices.Collect(maps.Keys(cgroups.ContainerFolders(e.podFolder))))
	})
	return e
}

// processLimit is zero where neither the container nor its pod has one, so that the limit was the node's. A runtime may give
// a container one that is far above its pod's.
func (e ending) processLimit() int64 {
	lowest := int64(math.MaxInt64)
	for _, folder := range []string{e.folder, e.podFolder} {
		if limit, err := e.tree.TaskLimit(folder); err == nil {
			lowest = min(lowest, limit)
		}
	}
	if lowest == math.MaxInt64 {
		return 0
	}
	return lowest
}

func (g *Gatherer) failure(e ending) nodefaults.Failure {
	failure := nodefaults.Failure{Exit: e.raw, ContainerID: e.exit.GetContainerId()}
	for _, ip := range e.pod.IPs {
		if at, ok := g.Limits.LastDrop(ip); ok {
			failure.LastDrop = max(failure.LastDrop, at)
		}
	}
	failure.Volumes = func() (devices []uint64) {
		table := e.mounts()
		volumes := table.Own()
		for _, path := range e.pod.HostPaths {
			volumes = append(volumes, table.Holding(path))
		}
		for _, volume := range volumes {
			if volume.Device != table.Holding("/").Device && volume.Device != table.Holding(g.KubeletRoot).Device {
				devices = append(devices, volume.Device)
			}
		}
		return devices
	}
	return failure
}
