package fact

import (
	"time"

	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// What the program itself ran into.
type (
	// LoggedError is what its log says. Heap is known where that was full.
	LoggedError struct {
		detail
		Class string
		Heap  *epitaphv1.Heap
	}
	// HeapAtLimit is the size that a heap was allowed, in a container that reached its memory limit.
	HeapAtLimit struct {
		detail
		Heap *epitaphv1.Heap
		// Fits says that the heap left room, so that other memory took the rest.
		Fits bool
	}
	// FailedConnection is the last that failed.
	FailedConnection struct {
		detail
		Connection *epitaphv1.FailedConnection
	}
)

// loggedError never blames anybody: a log line is a claim.
func loggedError(p *evidence.Pod, c *cause.Cause) *Fact {
	const stale = time.Minute
	logged := p.LogTails[c.Run.ID].GetError()
	if logged == nil || !failed(c) {
		return nil
	}
	found := LoggedError{Class: logged.GetClass()}
	f := &Fact{Strength: Stated, Age: milliseconds(logged.GetMillisecondsBefore()), Recorded: &epitaphv1.Facts{Error: logged}}
	switch {
	case found.Class == api.ClassNoOutput && (c.Code != api.ApplicationError || p.Tie != nil):
		return nil
	case found.Class == api.ClassNoOutput:
		f.Strength = Nearby
		f.Age = max(c.Run.Length(), stale) // any other fact says more
	case found.Class == api.ClassHeap:
		found.Heap = heapOf(c.Run, logged.GetRuntime())
		f.Recorded.Heap = found.Heap
	case found.Class == api.ClassOther, f.Age > stale, c.Code == api.ProbeFailed: // the program went on, or it says too little
		f.Strength = Weak
	}
	f.Detail = found
	return f
}

// heapOf completes a run's setting for a runtime's heap, if it has one, with its memory limit.
func heapOf(r evidence.Run, runtime string) *epitaphv1.Heap {
	heap := &epitaphv1.Heap{Runtime: runtime}
	if set := r.Exit.GetFacts().GetHeap(); set.GetRuntime() == runtime {
		proto.Merge(heap, set)
	}
	heap.LimitBytes = r.Spec.Resources.Limits.Memory().Value()
	if heap.GetMaxPercent() > 0 {
		heap.MaxBytes = heap.GetLimitBytes() * heap.GetMaxPercent() / 100
	}
	return heap
}

// LimitToHold is a memory limit that would leave a quarter to the rest of the process.
func (h HeapAtLimit) LimitToHold() int64 { return (h.Heap.GetMaxBytes() / 3 * 4) >> 20 << 20 }

// runtimes are by the names of their processes.
var runtimes = map[string]string{"java": api.RuntimeJVM, "node": api.RuntimeNode, "MainThread": api.RuntimeNode}

func heapAtLimit(_ *evidence.Pod, c *cause.Cause) *Fact {
	kill, _ := c.Detail.(cause.OOMKill)
	runtime := runtimes[kill.Victim.GetName()]
	if c.Code != api.ContainerOOM || runtime == "" {
		return nil
	}
	heap := heapOf(c.Run, runtime)
	f := &Fact{Recorded: &epitaphv1.Facts{Heap: heap}}
	switch size, limit := heap.GetMaxBytes(), heap.GetLimitBytes(); {
	case size <= 0 || limit <= 0:
		return nil
	case size >= limit/10*9:
		f.Detail, f.Strength = HeapAtLimit{Heap: heap}, Strong
	default:
		f.Detail, f.Strength = HeapAtLimit{Heap: heap, Fits: true}, Standing
	}
	return f
}

func failedConnection(p *evidence.Pod, c *cause.Cause) *Fact {
	r := c.Run
	if !failed(c) {
		r = runAtDeadline(p, c)
	}
	connection := r.Exit.GetFacts().GetConnection()
	age := milliseconds(connection.GetMillisecondsBefore())
	if _, known := api.ConnectionKinds[connection.GetKind()]; !known || p.Tie != nil { // a tie says more
		return nil
	}
	f := &Fact{Detail: FailedConnection{Connection: connection}, Strength: Nearby, Age: age, Recorded: &epitaphv1.Facts{Connection: connection}}
	const atOnce = 2 * time.Second
	switch {
	case connection.GetKind() == api.ConnectionClosed && age > atOnce: // servers close idle connections all the time
		return nil
	case c.Code == api.Crashed, age < r.Stop().GetBeforeExit().AsDuration(): // a crash has its own cause, and a shutdown its own errors
		f.Strength = Weak
	}
	return f
}
