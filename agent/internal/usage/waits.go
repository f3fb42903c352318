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

// What an idle container waits in is read after waitAfter, and then at doubling pauses up to waitInterval, from its first maxThreads.
const waitAfter, waitInterval, maxThreads = 4 * time.Second, 5 * time.Minute, 48

type knownWait struct {
	kind      string
	functions []string
}

// waits has the kernel's functions that a thread sleeps in, the most telling kind first: a shell that waits for its child
// says less than that child.
var waits = []knownWait{
	{api.WaitFilesystem, []string{"rpc_wait", "nfs", "fuse", "request_wait_answer", "folio_wait", "io_schedule", "jbd2", "percpu_rwsem_wait"}},
	{api.WaitFileLock, []string{"locks_lock", "flock", "setlk"}},
	{api.WaitConnection, []string{"wait_woken", "sk_wait", "wait_for_connect", "unix_stream"}},
	{api.WaitPipe, []string{"pipe_", "wait_for_partner", "fifo_open"}},
	{api.WaitInput, []string{"poll", "do_select", "inet_csk_accept"}},
	{api.WaitThread, []string{"futex"}},
	{api.WaitTimer, []string{"nanosleep"}},
	{api.WaitChild, []string{"do_wait", "sigsuspend"}},
}

// wait is what one thread of an idle container sleeps in.
type wait struct {
	read          time.Time
	kind, process string
	// sleep tells one uninterruptible sleep from another, and is empty for any other wait. since is when it was first seen.
	sleep string
	since time.Time
}

func (w wait) describe(activity *epitaphv1.Activity) {
	activity.WaitsIn = w.kind
	activity.Process = w.process
	activity.Uninterruptible = w.sleep != ""
}

func (c *container) waitIsDue(now time.Time) bool {
	idleFor := min(c.last().idleFor, now.Sub(c.fresh))
	return idleFor >= waitAfter && (c.wait.sleep != "" || now.Sub(c.wait.read) >= min(idleFor, waitInterval))
}

// readWait takes none of a process's locks, which one that hangs may hold.
func (c *container) readWait(root host.Root, now time.Time) {
	found := wait{read: now, since: now}
	best, chosen := len(waits), ""
	threads := strings.Fields(readText(c.tree.ThreadsFile(c.folder)))
	for _, thread := range threads[:min(len(threads), maxThreads)] {
		function := readText(root.Proc(thread + "/wchan"))
		rank := slices.IndexFunc(waits, func(known knownWait) bool {
			return slices.ContainsFunc(known.functions, func(part string) bool { return strings.Contains(function, part) })
		})
		if rank <= 0 { // the other kinds can be interrupted
			found.sleep = uninterruptibleSleep(root, thread)
		}
		if found.sleep != "" {
			best, chosen = rank, thread
			break
		}
		if rank >= 0 && rank < best {
			best, chosen = rank, thread
		}
	}
	if chosen != "" {
		found.process = text.Escape(readText(root.Proc(chosen + "/comm")))
	}
	if best >= 0 && best < len(waits) {
		found.kind = waits[best].kind
	}
	if found.sleep == c.wait.sleep {
		found.since = c.wait.since
	}
	c.wait = found
}

// uninterruptibleSleep names one by its thread and by how often that has slept. It is empty for a thread in another state.
func uninterruptibleSleep(root host.Root, thread string) string {
	status := readText(root.Proc(thread + "/status"))
	if !strings.Contains(status, "\nState:\tD") {
		return ""
	}
	_, sleeps, _ := strings.Cut(status, "\nvoluntary_ctxt_switches:")
	return thread + sleeps
}

// readText is empty for a thread that has gone.
func readText(file string) (content string) {
	_ = host.ReadSmall(file, func(read []byte) error {
		content = string(bytes.TrimSpace(read))
		return nil
	})
	return content
}
