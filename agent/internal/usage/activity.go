package usage

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// Below idleMillicores a container only keeps its timers, and from busyMillicores it works.
	idleMillicores, busyMillicores = 5, 50
	// It counts as idle after half of its life, within these bounds. busyOver is the time that its work is averaged over.
	leastIdle, enoughIdle, busyOver = 10 * time.Second, time.Minute, time.Minute
	// What an idle container waits in is read after waitAfter, and then again at waitInterval, from its first maxProcesses.
	waitAfter, waitInterval, maxProcesses = 4 * time.Second, 5 * time.Minute, 16
)

func millicores(from, to sample) int64 {
	return int64(1000 * (to.cpu - from.cpu) / max(to.at.Sub(from.at), 1))
}

// idleFor is how long a container has been idle at a new sample.
func (h *history) idleFor(s sample) time.Duration {
	before := h.last()
	if before.cpu == 0 || s.cpu == 0 || millicores(before, s) >= idleMillicores {
		return 0
	}
	return before.idleFor + s.at.Sub(before.at)
}

// waits has the kernel's functions that a process sleeps in, the most telling kind first: a shell that waits for its child
// says less than that child.
var waits = []struct {
	kind      string
	functions []string
}{
	{api.WaitFilesystem, []string{"rpc_wait", "nfs", "fuse", "request_wait_answer", "folio_wait", "io_schedule"}},
	{api.WaitFileLock, []string{"locks_lock", "flock", "setlk"}},
	{api.WaitConnection, []string{"wait_woken", "sk_wait", "wait_for_connect", "unix_stream"}},
	{api.WaitPipe, []string{"pipe_", "wait_for_partner", "fifo_open"}},
	{api.WaitInput, []string{"poll", "do_select", "inet_csk_accept"}},
	{api.WaitThread, []string{"futex"}},
	{api.WaitTimer, []string{"nanosleep"}},
	{api.WaitChild, []string{"do_wait", "sigsuspend"}},
}

// wait is what one process of an idle container sleeps in.
type wait struct {
	read          time.Time
	kind, process string
}

// noteWait looks at each process's main thread. The files that it reads take none of a process's locks.
func (c *container) noteWait(root host.Root, now time.Time) {
	idleFor := c.last().idleFor
	if idleFor < waitAfter || now.Sub(c.wait.read) < min(idleFor, waitInterval) {
		return
	}
	c.wait = wait{read: now}
	best := len(waits)
	processes := strings.Fields(readText(c.folder + "/cgroup.procs"))
	for _, pid := range processes[:min(len(processes), maxProcesses)] {
		function := readText(root.Proc(pid + "/wchan"))
		for rank, known := range waits[:best] {
			if slices.ContainsFunc(known.functions, func(part string) bool { return strings.Contains(function, part) }) {
				best = rank
				c.wait.kind = known.kind
				c.wait.process = text.Escape(readText(root.Proc(pid + "/comm")))
				break
			}
		}
	}
}

// readText is empty for a process that has gone.
func readText(file string) (content string) {
	_ = host.ReadSmall(file, func(read []byte) error {
		content = string(bytes.TrimSpace(read))
		return nil
	})
	return content
}

// Activity says what a container was doing when it was asked to stop. It is nil where the samples show neither work nor a wait.
func (s *Sampler) Activity(id string, stopped time.Time) *epitaphv1.Activity {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.containers[id]
	if c == nil {
		return nil
	}
	samples := slices.DeleteFunc(slices.Clone(c.recent), func(s sample) bool { return s.at.After(stopped) || s.cpu == 0 })
	if len(samples) == 0 {
		return nil
	}
	last := samples[len(samples)-1]
	if last.idleFor >= min(max(last.at.Sub(c.began)/2, leastIdle), enoughIdle) {
		return &epitaphv1.Activity{State: api.ActivityIdle, Seconds: int64(last.idleFor.Seconds()), WaitsIn: c.wait.kind, Process: c.wait.process}
	}
	first := samples[slices.IndexFunc(samples, func(s sample) bool { return last.at.Sub(s.at) <= busyOver })]
	if used := millicores(first, last); used >= busyMillicores && last.idleFor < leastIdle {
		return &epitaphv1.Activity{State: api.ActivityBusy, Seconds: int64(last.at.Sub(first.at).Seconds()), Millicores: used}
	}
	return nil
}
