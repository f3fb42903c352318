//go:build guest

// The benchmarks of the agent. scripts/bench runs them in a guest whose clock advances 1 ns for each instruction,
// so every time here is a count of instructions. It prints its figures as JSON.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// scripts/guest/bench-init mounts these. The first two are empty.
const ext4Disk, xfsDisk, crowdedDisk = "/mnt/ext4", "/mnt/xfs", "/mnt/crowded"

func main() {
	out := json.NewEncoder(os.Stdout)
	switch strings.Join(os.Args[1:], " ") {
	case "populate":
		populate(volumeOn(crowdedDisk), crowdFiles)
	case "appends":
		check(out.Encode(map[string][]appendCost{"appends": measureAppends()}))
	case "crowded":
		check(out.Encode(measureCrowded()))
	case "footprint":
		check(out.Encode(measureFootprint()))
	case "open":
		runSyscalls(0)
	case "create":
		runSyscalls(os.O_CREATE)
	case "connect":
		runConnects()
	default:
		log.Panic("usage: bench populate|appends|crowded|footprint")
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func shell(format string, args ...any) *exec.Cmd {
	script := fmt.Sprintf(format, args...)
	command := exec.CommandContext(context.Background(), "sh", "-ec", script) //nolint:gosec // this program's own scripts
	command.Stderr = os.Stderr
	return command
}

func volumeOn(disk string) string {
	volume := path.Join(disk, "pods/bench/volumes/kubernetes.io~empty-dir/work")
	check(os.MkdirAll(volume, 0o700))
	return volume
}

// agent is the agent's disk ledger and disk monitor, at the default walk rate, for one pod with one emptyDir.
type agent struct {
	*diskmonitor.Monitor
	limit    atomic.Int64
	overruns chan time.Time
	stop     func()
}

func startAgent(kubeletRoot string) *agent {
	a := &agent{overruns: make(chan time.Time, 1)}
	board := &sources.Board{}
	finder := &layers.Finder{Root: "/", Source: board.Add("layers")}
	limiter := walk.NewLimiter(walk.DefaultRate)
	a.Monitor = diskmonitor.New(diskmonitor.Config{
		Root:   "/",
		Layout: diskmonitor.Layout{KubeletRoot: kubeletRoot, PodLogs: kubeletRoot},
		Level:  0.75,
		Source: board.Add("filesystems"),
		Pods: func() []kube.Pod {
			return []kube.Pod{{UID: "bench", EmptyDirs: []kube.EmptyDir{{Name: "work", LimitBytes: a.limit.Load()}}}}
		},
		Checks: func() []eviction.Check { return nil },
		Ledger: &diskusage.Ledger{Root: "/", Limiter: limiter, Source: board.Add("disk")},
		Layers: finder,
		Images: &layers.Images{Finder: finder, Limiter: limiter},
		Emit: func(event *epitaphv1.Event) {
			if event.GetStorageOverrun() != nil {
				a.overruns <- time.Now()
			}
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { check(a.Ledger.Run(ctx)) })
	running.Go(func() { check(a.Run(ctx)) })
	a.stop = func() { cancel(); running.Wait() }
	await("eBPF to keep the volume", time.Hour, func() bool { return a.usage().Method == diskusage.MethodEBPF })
	return a
}

func (a *agent) usage() diskusage.Usage {
	for _, usage := range a.Ledger.Report().Folders {
		return usage
	}
	return diskusage.Usage{}
}

func await(what string, limit time.Duration, done func() bool) {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			log.Panic("gave up waiting for ", what)
		}
	}
}
