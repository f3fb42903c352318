//go:build guest

package exits

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	top      = "/sys/fs/cgroup/exits-test"
	podUID   = "0b1f3c52-7d0e-4a55-9c1d-2f6e8a9b0c3d"
	overflow = "ulimit -s 64; f() { f; }; f" // a real fault, which process 1 cannot ignore
	hog      = "busybox dd if=/dev/zero of=/dev/null bs=64M"
)

func TestMain(m *testing.M) {
	if os.Getenv("EXIT_FROM_A_THREAD") != "" {
		runtime.LockOSThread()
		for range 8 {
			go func() { runtime.LockOSThread(); select {} }()
		}
		go func() { runtime.LockOSThread(); syscall.Exit(7) }()
		time.Sleep(time.Hour)
	}
	if os.Getenv("MAKE_A_FORBIDDEN_CALL") != "" {
		makeForbiddenCall()
	}
	if run := testPrograms[os.Getenv("AS_PROGRAM")]; run != nil {
		run()
		os.Exit(1)
	}
	guest.Main(m)
}

// node is a kubepods tree of the test's own, with a Watcher on it.
type node struct {
	board    sources.Board
	events   chan *epitaphv1.Event
	fellBack chan struct{}
}

func makeTree(t *testing.T) cgroups.Tree {
	guest.Sh(t, `echo +memory +pids > /sys/fs/cgroup/cgroup.subtree_control
		for d in "" /kubepods /kubepods/burstable /kubepods/besteffort /kubepods/burstable/pod%s; do
			mkdir -p %[2]s$d; echo +memory +pids > %[2]s$d/cgroup.subtree_control
		done`, podUID, top)
	t.Cleanup(func() {
		guest.Sh(t, `echo 1 > %s/cgroup.kill
			until grep -q 'populated 0' %[1]s/cgroup.events; do sleep 0.1; done; find %[1]s -depth -type d -delete`, top)
	})
	return cgroups.Tree{Root: top, Pods: top + "/kubepods"}
}

func startNode(t *testing.T, changes ...func(*Watcher)) *node {
	tree := makeTree(t)
	n := &node{events: make(chan *epitaphv1.Event, 4096), fellBack: make(chan struct{})}
	watcher := &Watcher{
		FindTree: func() (cgroups.Tree, error) { return tree, nil },
		Emit:     func(e *epitaphv1.Event) { n.events <- e },
		Source:   n.board.Add("exits"),
		Fallback: func(context.Context) error { close(n.fellBack); return nil },
	}
	for _, apply := range changes {
		apply(watcher)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := watcher.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	guest.Eventually(t, func() error { return n.board.Started("exits") })
	return n
}

type container struct{ id, cgroup string }

func newContainer(t *testing.T) container {
	id := make([]byte, 32)
	rand.Read(id)
	c := container{id: hex.EncodeToString(id)}
	c.cgroup = fmt.Sprintf("%s/kubepods/burstable/pod%s/%s", top, podUID, c.id)
	guest.Sh(t, "mkdir %s; echo 1 > %[1]s/memory.oom.group", c.cgroup)
	return c
}

// start runs a script as a runtime would: in the cgroup, in a new session, with a parent outside.
func (c container) start(t *testing.T, cloneflags uintptr, script string) *exec.Cmd {
	t.Helper()
	dir, err := os.Open(c.cgroup)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	command := exec.CommandContext(t.Context(), "/bin/busybox", "sh", "-c", script)
	command.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd()), Setsid: true, Cloneflags: cloneflags}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	return command
}

// reap ignores how the process ended, which the tests learn from the events.
func reap(command *exec.Cmd) { _ = command.Wait() }

func (c container) run(t *testing.T, script string) { reap(c.start(t, syscall.CLONE_NEWPID, script)) }

// exitOf demands that the next event is this container's, so any stray event fails some test.
func (n *node) exitOf(t *testing.T, c container) *epitaphv1.ContainerExit {
	t.Helper()
	select {
	case event := <-n.events:
		if event.GetContainerExit().GetContainerId() != c.id || event.GetPod().GetUid() != podUID {
			t.Fatalf("want the exit of %s, got %v", c.id, event)
		}
		return event.GetContainerExit()
	case <-time.After(guest.Timeout):
		t.Fatalf("no exit; the source is %+v", n.board.All())
		return nil
	}
}

func awaitFile(t *testing.T, path string) {
	guest.Eventually(t, func() error { _, err := os.Stat(path); return err })
}

func TestExits(t *testing.T) {
	n := startNode(t)
	if status := n.board.All()["exits"]; status.State != sources.OK {
		t.Fatalf("the source is %+v", status)
	}

	t.Run("a chosen 137 is no signal", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, "exit 137")
		if e := n.exitOf(t, c); e.GetExitCode() != 137 || e.FatalSignal != nil || e.ChildDeath != nil || e.StopSignal != nil || e.GetOrphaned() {
			t.Errorf("got %v", e)
		}
	})
	t.Run("a process whose parent has died", func(t *testing.T) {
		c := newContainer(t)
		guest.Sh(t, `busybox setsid busybox sh -c 'echo $$ > %s/cgroup.procs
			until grep -q "^PPid:.1$" /proc/$$/status; do :; done; exit 3' > /dev/null 2>&1 &`, c.cgroup)
		if e := n.exitOf(t, c); e.GetExitCode() != 3 || !e.GetOrphaned() {
			t.Errorf("got %v", e)
		}
	})
	t.Run("segfault", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, overflow)
		e := n.exitOf(t, c)
		if s := e.GetFatalSignal(); e.GetExitCode() != 139 || s.GetNumber() != 11 || s.GetOrigin() != epitaphv1.Origin_ORIGIN_KERNEL || s.GetFaultAddress() == 0 {
			t.Errorf("got %v", e)
		}
	})
	t.Run("a child's segfault passed on", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, "("+overflow+"); code=$?; sleep 100 & kill $!; wait; exit $code")
		if e := n.exitOf(t, c); e.GetExitCode() != 139 || e.FatalSignal != nil || e.GetChildDeath().GetSignal() != 11 {
			t.Errorf("got %v", e)
		}
	})
	t.Run("SIGTERM and then SIGKILL from the host", func(t *testing.T) {
		c := newContainer(t)
		command := c.start(t, syscall.CLONE_NEWPID, "exec sleep 1000")
		if err := errors.Join(command.Process.Signal(syscall.SIGTERM), command.Process.Kill()); err != nil {
			t.Fatal(err)
		}
		reap(command)
		e := n.exitOf(t, c)
		for number, s := range map[int32]*epitaphv1.Signal{9: e.GetFatalSignal(), 15: e.GetStopSignal()} {
			if s.GetNumber() != number || s.GetOrigin() != epitaphv1.Origin_ORIGIN_OUTSIDE || int(s.GetSender().GetPid()) != os.Getpid() || s.OomKill != nil {
				t.Errorf("signal %d: got %v", number, e)
			}
		}
	})
	for scope, above := range map[epitaphv1.OOMScope]string{
		epitaphv1.OOMScope_OOM_SCOPE_CONTAINER: ".", epitaphv1.OOMScope_OOM_SCOPE_POD: "..", epitaphv1.OOMScope_OOM_SCOPE_NODE: "../../..",
	} {
		t.Run(scope.String(), func(t *testing.T) {
			c := newContainer(t)
			limit := filepath.Join(c.cgroup, above, "memory.max")
			guest.Sh(t, "echo 16M > %s", limit)
			defer guest.Sh(t, "echo max > %s", limit)
			c.run(t, hog+"; exit 0")
			e := n.exitOf(t, c)
			oom := e.GetFatalSignal().GetOomKill()
			if e.GetExitCode() != 137 || oom.GetScope() != scope || oom.GetLimitBytes() != 16<<20 || oom.GetVictim().GetPid() == e.GetProcess().GetPid() {
				t.Errorf("got %v", e)
			}
		})
	}
	t.Run("a child's OOM kill passed on", func(t *testing.T) {
		c := newContainer(t)
		guest.Sh(t, "echo 16M > %s/memory.max; echo 0 > %[1]s/memory.oom.group", c.cgroup)
		c.run(t, hog+"; exit $?")
		if oom := (<-n.events).GetProcessOom(); oom.GetContainerId() != c.id || oom.GetKill().GetLimitBytes() != 16<<20 || oom.GetKill().GetUsedBytes() < 15<<20 {
			t.Errorf("got %v", oom)
		}
		if e := n.exitOf(t, c); e.FatalSignal != nil || e.ChildOom == nil || e.GetChildDeath().GetOomKill().GetScope() != epitaphv1.OOMScope_OOM_SCOPE_CONTAINER {
			t.Errorf("got %v", e)
		}
	})
	t.Run("a signal from another container of the pod", func(t *testing.T) {
		c := newContainer(t)
		other := newContainer(t)
		command := c.start(t, 0, "exec sleep 1000")
		reap(other.start(t, 0,
			fmt.Sprintf("kill %d; while kill -0 %[1]d && ! grep -q Z /proc/%[1]d/stat; do :; done", command.Process.Pid)))
		reap(command)
		if e := n.exitOf(t, c); e.GetFatalSignal().GetOrigin() != epitaphv1.Origin_ORIGIN_POD {
			t.Errorf("got %v", e)
		}
		n.exitOf(t, other)
	})
	t.Run("many threads make one event", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, "EXIT_FROM_A_THREAD=1 exec "+os.Args[0])
		if e := n.exitOf(t, c); e.GetExitCode() != 7 {
			t.Errorf("got %v", e)
		}
	})
	t.Run("a name that is not UTF-8", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, `printf 'a\377\033[0m' > /proc/self/comm; exit 1`)
		if name := n.exitOf(t, c).GetProcess().GetName(); name != `a\xff\x1b[0m` {
			t.Errorf("got %q", name)
		}
	})
	for name, cloneflags := range map[string]uintptr{"own": syscall.CLONE_NEWPID, "the host's": 0} {
		t.Run("forks and execs make no events in "+name+" PID namespace", func(t *testing.T) {
			c := newContainer(t)
			dir := t.TempDir()
			main := c.start(t, cloneflags, fmt.Sprintf(`for i in $(seq 100); do
					(exit 1); sh -c 'kill -9 $$'; (setsid sh -c 'exit 2' &); unshare -pf false
				done; touch %s/forked; until [ -e %[1]s/end ]; do sleep 0.1; done; exit 3`, dir))
			awaitFile(t, dir+"/forked")
			reap(c.start(t, 0, fmt.Sprintf("exec nsenter -F -t %d -p sh -c '(exit 4); exit 5'", main.Process.Pid)))
			guest.Sh(t, "touch %s/end", dir)
			reap(main)
			if e := n.exitOf(t, c); e.GetExitCode() != 3 || int(e.GetProcess().GetPid()) != main.Process.Pid {
				t.Errorf("got %v", e)
			}
		})
	}
	t.Run("a process outside the pods makes no event", func(t *testing.T) {
		guest.Sh(t, "unshare -pf true")
		c := newContainer(t)
		c.run(t, "exit 0")
		n.exitOf(t, c)
	})
}

func TestTheNamesOfSystemdAndCRIO(t *testing.T) {
	n := startNode(t)
	c := newContainer(t)
	scope := fmt.Sprintf("%s/kubepods/besteffort/kubepods-besteffort-pod%s.slice/crio-", top, strings.ReplaceAll(podUID, "-", "_"))
	monitor := container{cgroup: scope + "conmon-" + c.id + ".scope"}
	c.cgroup = scope + c.id + ".scope/container" // as crun makes it
	guest.Sh(t, "mkdir -p %s %s; for d in ../.. ..; do echo +memory > %[1]s/$d/cgroup.subtree_control; done; echo 16M > %[1]s/memory.max",
		c.cgroup, monitor.cgroup)
	reap(monitor.start(t, 0, "exit 1"))
	c.run(t, "exec "+hog)
	if oom := n.exitOf(t, c).GetFatalSignal().GetOomKill(); oom.GetScope() != epitaphv1.OOMScope_OOM_SCOPE_CONTAINER {
		t.Errorf("got %v", oom)
	}
}

func TestOOMGroupOnAChildCgroup(t *testing.T) {
	n := startNode(t)
	// A workload's own child cgroup dies alone, and crun's takes the container with it.
	for child, spared := range map[string]bool{"container": false, "containers": true} {
		c := newContainer(t)
		guest.Sh(t, "cd %s; echo 0 > memory.oom.group; echo +memory > cgroup.subtree_control; mkdir -p main %s; cd %[2]s; echo 16M > memory.max; echo 1 > memory.oom.group", c.cgroup, child)
		inner, script := c, hog+"; sleep 1000"
		inner.cgroup += "/" + child
		if spared {
			inner.cgroup = c.cgroup + "/main"
			script = fmt.Sprintf("sh -c 'echo 0 > %s/%s/cgroup.procs; exec %s'; exit 0", c.cgroup, child, hog)
		}
		inner.run(t, script)
		if spared {
			if event := <-n.events; event.GetProcessOom().GetContainerId() != c.id {
				t.Errorf("%s: got %v", child, event)
			}
		}
		if e := n.exitOf(t, c); (e.GetFatalSignal().GetOomKill() == nil) != spared {
			t.Errorf("%s: got %v", child, e)
		}
	}
}

func TestOOMKillWithoutKprobes(t *testing.T) {
	parents, err := makeTree(t).PodParents()
	if err != nil {
		t.Fatal(err)
	}
	kernel, err := bpf.WatchExits()
	if err != nil {
		t.Fatal(err)
	}
	defer kernel.Close()
	if err := kernel.SetPodParents(parents); err != nil {
		t.Fatal(err)
	}
	c := newContainer(t)
	guest.Sh(t, "echo 16M > %s/memory.max", c.cgroup)
	c.run(t, "exec "+hog)
	if exit, _, err := kernel.Next(time.Now().Add(time.Minute)); err != nil || exit.Fatal.OOMScope != bpf.OOMUnknown {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestWithoutBTF(t *testing.T) {
	guest.HideBTF(t)
	n := startNode(t)
	<-n.fellBack
	if status := n.board.All()["exits"]; status.State != sources.Unsupported || !strings.Contains(status.Detail, "BTF") {
		t.Errorf("the source is %+v", status)
	}
}
