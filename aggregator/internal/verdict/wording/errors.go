package wording

import (
	"cmp"
	"fmt"
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// loggedErrors has, for each class, what the error says and what to change.
var loggedErrors = map[string]words{
	api.ClassGPUMemory:         {"says that a GPU's memory was full", "Use a smaller batch or model, or a larger GPU. The memory limit has no bearing on it."},
	api.ClassMemoryRefused:     {"says that it was refused memory", "Find what asked for that much. It was not killed at its memory limit, so look at the runtime's own caps."},
	api.ClassNameNotResolved:   {"says that a name was not resolved in DNS", "Check the host's name and its namespace, and then the cluster's DNS."},
	api.ClassConnectionRefused: {"says that a connection was refused", "Check that the peer is up on that port, or have the program wait for it."},
	api.ClassUnreachable:       {"says that a host was unreachable", "Check the peer's address, and the routes and network policies on the way."},
	api.ClassConnectionLost:    {"says that a connection was lost", "Find out what happened to the peer, and have the program connect again."},
	api.ClassAddressInUse:      {"says that a port was already in use", "Give it another port. A pod's containers share theirs, and with hostNetwork the node's."},
	api.ClassTimeout:           {"says that something timed out", "Check that what it called is up, and that no network policy drops the traffic."},
	api.ClassTLS:               {"says that TLS failed", "Check the peer's certificate, its name and dates, and the authorities that the image trusts."},
	api.ClassCredentials:       {"says that its credentials were refused", "Check that the password or token that it is given is the present one."},
	api.ClassPermission:        {"says that a permission was denied", "For a file, check runAsUser and fsGroup. For an API, check the role of its account."},
	api.ClassFileNotFound:      {"says that a file was not found", "Check that path against the image, the volume mounts and the working directory."},
	api.ClassLibraryNotFound:   {"says that a library or a module was not found", "Add it to the image."},
	api.ClassCommandNotFound:   {"says that a command was not found", "Add it to the image, or correct its name or the PATH."},
	api.ClassBadFlag:           {"says that a flag or an argument is wrong", "Match the container's args to the program's version in this image."},
	api.ClassLostLeadership:    {"says that it lost its leadership", "It could not renew its Lease in time. Check the API server's latency, and its own CPU limit."},

	api.ClassUnhandledException: {"is an exception or a panic", "Fix or handle it. `kubectl epitaph why` shows it, with the program's own frame."},
}

func loggedError(d fact.LoggedError, age time.Duration) words {
	const worthSaying = 10 * time.Second
	before := when(age >= worthSaying, ", "+text.Duration(age)+" before the end")
	switch d.Class {
	case api.ClassNoOutput:
		return says("It wrote no output at all.").advises("Have it log to stdout or stderr, and look up what this exit code means for its command.")
	case api.ClassHeap:
		return fullHeap(d.Heap)
	case api.ClassOther:
		return says("It had logged an error%s.", before)
	}
	w := loggedErrors[d.Class]
	return says("Its last error%s %s.", when(before != "", before+","), w.sentence).advises("%s", w.advice)
}

// heapFlag sets a runtime's heap to a size.
func heapFlag(runtime string, bytes int64) string {
	switch runtime {
	case api.RuntimeJVM:
		return fmt.Sprintf("-Xmx%dm", bytes>>20)
	case api.RuntimeNode:
		return fmt.Sprintf("--max-old-space-size=%d", bytes>>20)
	}
	return fmt.Sprintf("DOTNET_GCHeapHardLimit=%#x", bytes)
}

// fittingHeap leaves a quarter of a limit to the rest of the process.
func fittingHeap(heap *epitaphv1.Heap) int64 { return heap.GetLimitBytes() / 4 * 3 }

func fullHeap(heap *epitaphv1.Heap) words {
	size, limit := heap.GetMaxBytes(), heap.GetLimitBytes()
	sentence := join(
		"Its last error says that the "+heap.GetRuntime()+" heap was full"+when(size > 0, ", at the "+text.Bytes(size)+" that it is set to")+".",
		when(limit > 0, "It was not killed at its memory limit of "+text.Bytes(limit)+"."),
		when(size == 0 && heap.GetRuntime() == api.RuntimeJVM && limit > 0,
			"Its command and environment set no size, and the default is about "+text.Bytes(defaultJVMHeap(limit))+"."))
	w := says("%s", sentence)
	switch {
	case limit == 0:
		return w.advises("Give the heap a larger size, or find what fills it.")
	case size < fittingHeap(heap)/10*9 && heap.GetRuntime() != api.RuntimeDotNet: // whose default is that share already
		return w.advises("The limit has room for %s. If the heap fills that too, raise both or find what fills it.", heapFlag(heap.GetRuntime(), fittingHeap(heap)))
	}
	return w.advises("Raise the heap's size and the memory limit together, or find what fills it.")
}

// defaultJVMHeap is a quarter of the memory, but for a small one up to half.
func defaultJVMHeap(limit int64) int64 { return max(limit/4, min(limit/2, 125<<20)) }

func heapAtLimit(d fact.HeapAtLimit) words {
	heap := d.Heap
	size := text.Bytes(heap.GetMaxBytes())
	if d.Fits {
		rest := text.Bytes(heap.GetLimitBytes() - heap.GetMaxBytes())
		return says("Its %s heap is set to %s, so at least %s was outside it.", heap.GetRuntime(), size, rest).
			advises("A larger heap would not help: threads, buffers and native libraries take the rest.")
	}
	return says("Its %s heap is set to %s, which that limit cannot hold.", heap.GetRuntime(), size).
		advises("Set %s, or raise the memory limit to %s.", heapFlag(heap.GetRuntime(), fittingHeap(heap)), api.Size(d.LimitToHold()))
}

func failedConnection(c *epitaphv1.FailedConnection, before string) words {
	outcome := cmp.Or(map[string]string{
		api.ConnectionTimedOut: "got no answer", api.ConnectionUnreachable: "found no route", api.ConnectionReset: "was reset by the peer",
		api.ConnectionClosed: "was closed by the peer",
	}[c.GetKind()], "was refused")
	return says("Its connection to %s %s, %s the end.", c.GetPeer(), outcome, before).
		advises("%s", loggedErrors[api.ConnectionKinds[c.GetKind()]].advice)
}
