package gaspframe

import (
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Shared is the state of the probes in bpf/src/hold.c, which a process reads without a system call.
type Shared struct {
	// Panicking is set at the start of panic(), to the number of its CPU plus one, and Thread to the ID of its thread.
	// That then waits for a sender to set Awake. A kernel can die without any of these, where kdump takes an oops.
	Panicking, Thread, Awake atomic.Uint64
	// Dying is set once the log has all that it will get. Claimed is set by the sender that sends the log, and Sent ends the hold.
	Dying, Claimed, Sent atomic.Uint64
	// LeftNanos is how much longer the kernel may be held, and DeadlineNanos when the present hold ends.
	LeftNanos, DeadlineNanos atomic.Uint64
	// A probe copies TestWanted to Test, and has the senders woken until TestUntilNanos.
	TestWanted, Test, TestUntilNanos atomic.Uint64
}

// MapShared maps the eBPF map that holds the state.
func MapShared(fd int) (*Shared, error) {
	page, err := syscall.Mmap(fd, 0, syscall.Getpagesize(), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_POPULATE)
	if err != nil {
		return nil, err
	}
	return (*Shared)(unsafe.Pointer(&page[0])), nil //nolint:gosec // the page begins with the struct
}

// Close unmaps it.
func (s *Shared) Close() error {
	return syscall.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(s)), syscall.Getpagesize())) //nolint:gosec // as MapShared mapped it
}

// A sender's arguments are the node, the boot's ID, its CPU, and the transport of each link. It reads the boot's key
// from its standard input, writes one byte once it is ready, and exits when its input ends. These are its other files.
const (
	SharedFD = 3 + iota
	TimerFD
	FirstLinkFD
)

// The transports.
const (
	UDP = "udp"
	TCP = "tcp"
)
