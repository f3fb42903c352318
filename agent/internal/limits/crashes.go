package limits

import (
	"slices"
	"syscall"
	"time"

	"epitaph.dev/epitaph/agent/internal/mounts"
	"epitaph.dev/epitaph/agent/internal/symbols"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// killSignals end a main process that has not crashed itself.
var killSignals = []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT}

// CrashSite returns where the main process crashed, or else the last child that did. It may be nil.
func (w *Watcher) CrashSite(exit bpf.Exit, c Container) *epitaphv1.CrashSite {
	hit, ok := w.Hit(exit.CgroupID, bpf.HitCrash)
	victim, died := exit.Process, exit.Time
	if !exit.Status.Signaled() || slices.Contains(killSignals, exit.Status.Signal()) {
		victim, died = exit.Crash.Child, exit.Crash.Time
	}
	// A runtime such as Java's has faults all the time, and handles them.
	if !ok || hit.Process.PID != victim.PID || died-hit.Time > explainsFor {
		return nil
	}
	return &epitaphv1.CrashSite{
		File:   text.Clean(hit.Name, maxNameBytes),
		Offset: int64(hit.Amount),
		Symbol: text.Clean(w.symbol(hit, c.Mounts()), maxNameBytes),
	}
}

// symbol reads one file at a time, and gives up on a slow disk, since the node's other exits are waiting.
func (w *Watcher) symbol(hit bpf.Hit, table mounts.Table) string {
	const patience = 500 * time.Millisecond
	if !w.readingSymbols.TryLock() {
		return ""
	}
	found := make(chan string, 1)
	go func() {
		defer w.readingSymbols.Unlock()
		defer close(found)
		file, err := table.OpenInode(hit.Device, hit.Subject, hit.Generation)
		if err != nil {
			return
		}
		defer file.Close()
		found <- symbols.At(file, hit.Amount)
	}()
	select {
	case name := <-found:
		return name
	case <-time.After(patience):
		return ""
	}
}
