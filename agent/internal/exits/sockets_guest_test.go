//go:build guest

package exits

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/guest"
)

// asProgram is a script's way to run one of the programs below.
func asProgram(name string) string { return "AS_PROGRAM=" + name + " " + os.Args[0] + "; " }

const (
	testPort     = "127.0.0.1:5432"
	ownAddress   = "192.0.2.1"
	deafPeer     = "192.0.2.2:80"
	unprivileged = 54321
)

// resetPair connects to itself. One side then aborts, and the other reads that.
func resetPair(serverAborts bool) {
	listener, _ := net.Listen("tcp", testPort)
	client, _ := net.Dial("tcp", testPort)
	server, _ := listener.Accept()
	aborts, reads := client, server
	if serverAborts {
		aborts, reads = server, client
	}
	_ = aborts.(*net.TCPConn).SetLinger(0)
	_ = aborts.Close()
	_, _ = reads.Read(make([]byte, 1))
}

// closedPair connects to itself, and the server closes after its answer, if it has one.
func closedPair(answer string) {
	listener, _ := net.Listen("tcp", testPort)
	client, _ := net.Dial("tcp", testPort)
	server, _ := listener.Accept()
	_, _ = io.WriteString(server, answer)
	_ = server.Close()
	_, _ = io.ReadAll(client)
}

// pairEnds connects to itself by an address that is no loopback's. After some messages and a pause, one side closes.
func pairEnds(messages int, pause time.Duration, serverCloses bool) {
	listener, _ := net.Listen("tcp", ownAddress+":0")
	client, _ := net.Dial("tcp", listener.Addr().String())
	server, _ := listener.Accept()
	closes, stays := client, server
	if serverCloses {
		closes, stays = server, client
	}
	for range messages {
		_, _ = io.WriteString(closes, "x")
		_, _ = stays.Read(make([]byte, 1))
	}
	time.Sleep(pause)
	_ = closes.Close()
	_, _ = io.ReadAll(stays)
}

func listenTwice() {
	first, _ := net.Listen("tcp", testPort)
	_, _ = net.Listen("tcp", testPort)
	_ = first.Close()
}

// testPrograms each run into something. Their errors are what the tests are about.
var testPrograms = map[string]func(){
	"refused":    func() { _, _ = net.Dial("tcp", testPort) },
	"refused6":   func() { _, _ = net.Dial("tcp", "[::1]:5432") },
	"unanswered": func() { _, _ = net.DialTimeout("tcp", deafPeer, 2500*time.Millisecond) },
	"reset":      func() { resetPair(true) },
	"left":       func() { resetPair(false) },
	"retried": func() {
		_, _ = net.Dial("tcp", testPort)
		listener, _ := net.Listen("tcp", testPort)
		client, _ := net.Dial("tcp", testPort)
		server, _ := listener.Accept()
		_ = client.Close()
		_ = server.Close()
	},
	"server-lost":  func() { pairEnds(1, 500*time.Millisecond, true) },
	"client-lost":  func() { pairEnds(40, 0, false) },
	"long-silence": func() { pairEnds(0, 6*time.Second, true) },
	"one-answer":   func() { pairEnds(1, 0, true) },
	"dropped":      func() { closedPair("") },
	"answered":     func() { closedPair("goodbye") },
	"taken":        func() { listenTwice() },
	"moved": func() {
		listenTwice()
		_, _ = net.Listen("tcp", "127.0.0.1:5433")
	},
	"listens": func() {
		closed, _ := net.Listen("tcp", "127.0.0.1:7070")
		_ = closed.Close()
		local, _ := net.Listen("tcp4", "127.0.0.1:8080")
		defer local.Close()
		all, _ := net.Listen("tcp", ":9090") //nolint:gosec // that is what it tests
		defer all.Close()
		_ = os.WriteFile(os.Getenv("UP"), nil, 0o600)
		time.Sleep(time.Hour)
	},
	"forks": func() {
		_ = syscall.Setuid(unprivileged)
		_ = syscall.Exec("/bin/busybox", []string{"sh", "-c", "ulimit -u 4; for i in 1 2 3 4 5; do sleep 100 & done"}, os.Environ())
	},
	"locks": func() {
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 65536, Max: 65536})
		_ = syscall.Setuid(unprivileged)
		_ = unix.Mlock(make([]byte, 1<<20))
	},
	"instances": func() {
		_ = syscall.Setuid(unprivileged)
		for err := error(nil); err == nil; {
			_, err = unix.InotifyInit1(0)
		}
	},
	"watches": func() {
		_ = syscall.Setuid(unprivileged)
		instance, _ := unix.InotifyInit1(0)
		for _, folder := range []string{"/", "/bin", "/etc", "/dev"} {
			_, _ = unix.InotifyAddWatch(instance, folder, unix.IN_CREATE)
		}
	},
}

func TestConnections(t *testing.T) {
	// The peer has a route and a neighbor's entry on a device that leads nowhere.
	guest.Sh(t, `ip link set lo up; ip link add deaf type veth peer name deaf-peer; ip link set deaf up; ip link set deaf-peer up
		ip address add 192.0.2.1/30 dev deaf; ip neighbor add 192.0.2.2 lladdr 02:00:00:00:00:02 dev deaf`)
	t.Cleanup(func() { guest.Sh(t, "ip link delete deaf") })
	n := startWithFacts(t)
	for program, want := range map[string]string{
		"refused": "Refused " + testPort, "refused6": "Refused [::1]:5432", "unanswered": "TimedOut " + deafPeer, "reset": "Reset " + testPort,
		"dropped": "Closed " + testPort, "retried": "", "left": "", "answered": "",
	} {
		t.Run(program, func(t *testing.T) {
			c := newContainer(t)
			c.run(t, asProgram(program)+"exit 1")
			failed := n.exitOf(t, c).GetFacts().GetConnection()
			if got := strings.TrimSpace(failed.GetKind() + " " + failed.GetPeer()); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	for program, want := range map[string]string{
		"server-lost": "[outgoing]", "client-lost": "[incoming]", "long-silence": "[silent outgoing]", "one-answer": "[]", "dropped": "[]",
	} {
		t.Run("peers/"+program, func(t *testing.T) {
			c := newContainer(t)
			c.run(t, asProgram(program)+"exit 1")
			var got []string
			for _, peer := range n.exitOf(t, c).GetLostPeers() {
				kind := map[bool]string{true: "outgoing", false: "incoming"}[peer.GetOutgoing()]
				if peer.GetSilent() && peer.GetMillisecondsBefore() >= 5900 {
					kind = "silent"
				}
				got = append(got, kind+strings.TrimPrefix(peer.GetAddress(), ownAddress))
			}
			slices.Sort(got)
			slices.Reverse(got)
			if fmt.Sprint(got) != want {
				t.Errorf("got %v, want %s", got, want)
			}
		})
	}
	for program, want := range map[string]string{"taken": "PortInUse 5432", "moved": ""} {
		t.Run(program, func(t *testing.T) {
			c := newContainer(t)
			c.run(t, asProgram(program)+"exit 1")
			hit := n.exitOf(t, c).GetFacts().GetLimit()
			if got := strings.TrimSpace(hit.GetKind() + " " + hit.GetSubject()); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	t.Run("listens", func(t *testing.T) {
		c := newContainer(t)
		up := t.TempDir() + "/up"
		command := c.start(t, 0, fmt.Sprintf("export UP=%s AS_PROGRAM=listens; exec %s", up, os.Args[0]))
		awaitFile(t, up)
		guest.Sh(t, "kill %d", command.Process.Pid)
		reap(command)
		if got := n.exitOf(t, c).GetFacts().GetListening(); !slices.Equal(got, []string{"127.0.0.1:8080", "[::]:9090"}) {
			t.Errorf("got %q", got)
		}
	})
}
