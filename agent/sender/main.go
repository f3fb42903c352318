// The sender waits on one CPU for the kernel to die on another, and then sends the panic's message and the end of the
// kernel's log to the aggregators. The agent starts two, on different CPUs.
//
// By then anything that needs the dying CPU would hang: a page fault, a garbage collection, another thread's turn. So
// this is a process of its own, with all its threads on one CPU. At its start it does a dry run, to fault in all the
// memory that it will use, and then locks that.
package main

import (
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/gaspframe"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		_, _ = os.Stderr.WriteString("epitaph-last-gasp: " + err.Error() + "\n")
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 4 {
		return errors.New("only the agent runs this program")
	}
	debug.SetGCPercent(-1)
	runtime.LockOSThread()
	cpu, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	if err := pin(cpu); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	if err := wakeOnTime(); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	key := make([]byte, gaspframe.KeyBytes)
	if _, err := io.ReadFull(os.Stdin, key); err != nil {
		return err
	}
	s := newSender(gaspframe.NewSealer(args[0], args[1], key), cpu)
	if err := s.open(args[3:]); err != nil {
		return err
	}
	s.dryRun()
	if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT); err != nil {
		return os.NewSyscallError("mlockall", err)
	}
	if err := raisePriority(); err != nil {
		return os.NewSyscallError("setpriority", err)
	}
	if _, err := os.Stdout.WriteString("\n"); err != nil {
		return err
	}
	return s.watch()
}

func pin(cpu int) error {
	var only unix.CPUSet
	only.Set(cpu)
	mask := unsafe.Pointer(&only) //nolint:gosec // x/sys sets only one thread's affinity
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_SCHED_SETAFFINITY, 0, unsafe.Sizeof(only), uintptr(mask))
	return errorOf(errno)
}

// wakeOnTime drops the timer slack that the agent has passed on, for the kernel's usual one.
func wakeOnTime() error {
	const nanoseconds = 50_000
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, nanoseconds, 0)
	return errorOf(errno)
}

const senderPriority, lowestNice = 1, -20

// raisePriority puts the sender before every ordinary process. A cgroup may have no real-time budget, as on RHEL with
// cgroup v1, and the lowest nice value is then the most that it can have.
func raisePriority() error {
	priority := int32(senderPriority)
	parameters := unsafe.Pointer(&priority) //nolint:gosec // x/sys sets only one thread's policy
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_SCHED_SETSCHEDULER, 0, unix.SCHED_RR, uintptr(parameters))
	if errno == 0 {
		return nil
	}
	nice := lowestNice
	_, _, errno = syscall.AllThreadsSyscall(unix.SYS_SETPRIORITY, unix.PRIO_PROCESS, 0, uintptr(nice))
	return errorOf(errno)
}

// outrankSenders does for another thread what raisePriority does for a sender, and one step more.
func outrankSenders(thread int) {
	attributes := unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: senderPriority + 1}
	if unix.SchedSetAttr(thread, &attributes, 0) != nil {
		_ = unix.Setpriority(unix.PRIO_PROCESS, thread, lowestNice) // nothing else is left to try
	}
}

func errorOf(errno syscall.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
