// Package nodefaults remembers the kernel's recent reports of faults in GPUs, disks, memory and the conntrack table, and
// ties them to the containers that then fail.
package nodefaults

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/kmsgrecord"
)

// maxFaults bounds those that are remembered. A repeat takes the place of the earlier one.
const maxFaults = 64

type fault struct {
	kernellog.Report
	time time.Duration // on CLOCK_MONOTONIC
	// container is that of the process in the report, if it was still there.
	container string
}

// Log follows the kernel's. It has its own reader, which an exit can bring up to date: a program may exit before the
// kernel has woken anyone for the line.
type Log struct {
	Root host.Root

	mu     sync.Mutex
	kmsg   syscall.RawConn
	record [kmsgrecord.MaxBytes]byte
	faults []fault
}

// Run reads until the context ends.
func (l *Log) Run(ctx context.Context) error {
	err := l.follow(ctx)
	if ctx.Err() == nil { // the source "kmsg" fails in the same way, and shows it
		slog.Warn("cannot follow the node's faults", "error", err)
	}
	return nil
}

func (l *Log) follow(ctx context.Context) error {
	file, err := os.OpenFile("/dev/kmsg", syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if _, err := file.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	kmsg, err := file.SyscallConn()
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.kmsg = kmsg
	l.mu.Unlock()
	return kmsg.Read(func(fd uintptr) (done bool) {
		for l.readOne(fd) {
		}
		return false
	})
}

// readOne returns false where there is no more for now.
func (l *Log) readOne(fd uintptr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, err := syscall.Read(int(fd), l.record[:])
	if err != nil {
		return errors.Is(err, syscall.EPIPE) // records were overwritten
	}
	line, _, _ := strings.Cut(string(l.record[:n]), "\n")
	l.add(line, host.Monotonic())
	return true
}

func (l *Log) add(line string, now time.Duration) {
	report, ok := kernellog.FaultIn(line)
	if !ok || report.Harmless() {
		return
	}
	added := fault{Report: report, time: now}
	if report.PID != 0 {
		membership, _ := os.ReadFile(l.Root.Proc(strconv.Itoa(int(report.PID)) + "/cgroup")) // it may have ended
		added.container, _ = cgroups.ContainerOf(string(membership))
	}
	if kernellog.IsCleanUp(report.Kind) {
		behind, found := l.faultBehind(added)
		if !found {
			return
		}
		behind.PID, behind.container = added.PID, added.container
		added = behind
	}
	l.faults = slices.DeleteFunc(l.faults, func(f fault) bool {
		return f.Kind == added.Kind && f.Device == added.Device && f.PID == added.PID
	})
	l.faults = append(l.faults[max(len(l.faults)+1-maxFaults, 0):], added)
}

// faultBehind returns the fault for which the GPU's driver clears a process away. That fault often names no process. The
// driver also clears away one that was merely killed, so the fault must be a recent one of the same GPU, or of a switch.
func (l *Log) faultBehind(cleanUp fault) (fault, bool) {
	for _, f := range slices.Backward(l.faults) {
		sameGPU := strings.HasPrefix(f.Device, cleanUp.Device) || strings.HasPrefix(f.Kind, "sxid-")
		if f.Cause == kernellog.GPUFault && sameGPU && !kernellog.ByApplication(f.Kind) && cleanUp.time-f.time <= explainsFor {
			return f, true
		}
	}
	return fault{}, false
}

// current returns the faults, the latest last.
func (l *Log) current() []fault {
	const maxCatchUp = 1000 // a kernel that floods its log must not hold up the exits
	l.mu.Lock()
	kmsg := l.kmsg
	l.mu.Unlock()
	if kmsg != nil {
		_ = kmsg.Control(func(fd uintptr) { // it fails once the agent is stopping
			for range maxCatchUp {
				if !l.readOne(fd) {
					return
				}
			}
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.faults)
}
