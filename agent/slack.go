package main

import (
	"log/slog"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack is how late the kernel may end a sleep. With its default, Go's monitor thread wakes every 70 µs for as long
// as any goroutine runs, which is most of an idle agent's wake-ups.
const timerSlack = 10 * time.Millisecond

// allowLateTimers sets the slack of every thread. Later threads and processes inherit it.
func allowLateTimers() {
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0)
	if errno != 0 {
		slog.Warn("the agent will wake more often than it needs to", "error", errno)
	}
}
