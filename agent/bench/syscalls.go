//go:build guest

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
)

const syscallTurns, syscallRounds = 50_000, 5

// syscallLoop opens, reads, writes and closes a small file in a pod's emptyDir, and takes the least of its rounds. mode is
// "open", or "create" for O_CREAT, with which each open passes the probe for read-only filesystems. "connect" makes short
// TCP connections instead.
func syscallLoop(pod types.UID, mode string) time.Duration {
	var times []time.Duration
	for range syscallRounds {
		time.Sleep(5 * time.Second)
		loop := container(pod, strings.Repeat("e", 64), exec.Command(must(os.Executable()), mode)) //nolint:gosec // this program itself
		loop.Dir = fmt.Sprint(ext4Disk, "/pods/", pod, "/volumes/kubernetes.io~empty-dir/work")
		times = append(times, must(time.ParseDuration(string(must(loop.Output())))))
	}
	log.Print(mode, " loops: ", times)
	return slices.Min(times)
}

// runSyscalls is that loop's process. It prints its thread's instructions.
func runSyscalls(flags int) {
	data := make([]byte, 64)
	check(os.WriteFile("small", slices.Concat(data, data), 0o600))
	runtime.LockOSThread()
	began := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID)
	for range syscallTurns {
		fd := must(unix.Open("small", unix.O_RDWR|flags, 0o600))
		must(unix.Read(fd, data))
		must(unix.Write(fd, data))
		check(unix.Close(fd))
	}
	fmt.Print(cpuTime(unix.CLOCK_THREAD_CPUTIME_ID) - began)
}

const connectTurns = 5_000

// runConnects is the loop's process for the mode "connect". On loopback, its one thread also does all that the kernel does for both ends.
func runConnects() {
	address := &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}
	listener := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
	check(unix.Bind(listener, address))
	check(unix.Listen(listener, 1))
	bound := must(unix.Getsockname(listener))
	data := make([]byte, 64)
	runtime.LockOSThread()
	began := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID)
	for range connectTurns {
		client := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0))
		check(unix.Connect(client, bound))
		server, _, err := unix.Accept(listener)
		check(err)
		must(unix.Write(client, data))
		must(unix.Read(server, data))
		must(unix.Write(server, data))
		check(unix.Close(server))
		must(unix.Read(client, data))
		check(unix.Close(client))
	}
	fmt.Print(cpuTime(unix.CLOCK_THREAD_CPUTIME_ID) - began)
}
