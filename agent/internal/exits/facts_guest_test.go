//go:build guest

package exits

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/facts"
	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/limits"
	"epitaph.dev/epitaph/agent/internal/nodefaults"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func makeForbiddenCall() {
	runtime.LockOSThread()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_SYNC, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_KILL_PROCESS},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	err := unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program)), 0, 0) //nolint:gosec // the call's own form
	unix.Sync()
	panic(err)
}

func startWithFacts(t *testing.T) *node {
	var board sources.Board
	gatherer := &facts.Gatherer{
		Root: "/", Pods: func() []kube.Pod { return []kube.Pod{{UID: podUID, Containers: make([]kube.Container, 1)}} },
		Limits: &limits.Watcher{Source: board.Add("limits")}, Usage: &usage.Sampler{}, Faults: &nodefaults.Log{Root: "/"},
		Bundles: bundles.NewHolder("/", board.Add("bundles")),
	}
	n := startNode(t, func(w *Watcher) {
		gatherer.FindTree = w.FindTree
		gatherer.Limits.FindTree = w.FindTree
		w.AddFacts = gatherer.Add
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = gatherer.Limits.Run(ctx) })
	running.Go(func() { _ = gatherer.Faults.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	guest.Eventually(t, func() error { return board.Started("limits") })
	if status := board.All()["limits"]; status.State != sources.OK || status.Detail != "" {
		t.Errorf("the source is %+v", status)
	}
	return n
}

// volume mounts something where the kubelet would.
func volume(t *testing.T, plugin, what string) string {
	dir := t.TempDir() + "/pods/" + podUID + "/volumes/kubernetes.io~" + plugin + "/work"
	guest.Sh(t, "mkdir -p %s; mount %s %[1]s", dir, what)
	t.Cleanup(func() { guest.Sh(t, "umount -l %s", dir) })
	return dir
}

func summarize(hit *epitaphv1.LimitHit) string {
	if hit == nil {
		return ""
	}
	parts := fmt.Sprint(hit.GetKind(), " ", hit.GetLimit(), " ", hit.GetMount().GetKind(), " ", hit.GetMount().GetName(), " ",
		strings.TrimSuffix(filepath.Base(hit.GetSubject()), "."), " ", hit.GetNeeds())
	return strings.Join(strings.Fields(parts), " ")
}

func TestFacts(t *testing.T) {
	memory := volume(t, "empty-dir", "-t tmpfs -o size=1M none")
	readOnly := volume(t, "configmap", "-t tmpfs -o ro none")
	ext4 := volume(t, "csi", "--bind "+guest.Filesystem(t, "ext4", "8M"))
	xfs := volume(t, "csi", "--bind "+guest.Filesystem(t, "xfs", "300M"))
	guest.Sh(t, "fallocate -l $(( $(stat -f -c '%%a * %%S' %s) - 2000000 )) %[1]s/most", xfs)
	image := t.TempDir() + "/quota.img"
	guest.Sh(t, "truncate -s 300M %s; mkfs.xfs -q %[1]s", image)
	limited := volume(t, "csi", "-o loop,gquota "+image)
	guest.Sh(t, "chgrp 5 %s; chmod g+s %[1]s; xfs_quota -x -c 'limit -g bhard=1m 5' %[1]s", limited)
	programs := t.TempDir()
	guest.Sh(t, `cd %s; printf '#!/bin/sh\r\ntrue\n' > windows; echo 'exit 1' > plain
		head -c 200 /bin/busybox > riscv; printf '\363' | dd of=riscv bs=1 seek=18 conv=notrunc
		sed 's/ld-linux/ld-other/' /bin/true > dynamic; chmod +x *`, programs)
	n := startWithFacts(t)

	fill := func(dir string) string { return "dd if=/dev/zero of=" + dir + "/f bs=1M count=20; rm " + dir + "/f; " }
	for name, c := range map[string]struct{ script, want string }{
		"a full tmpfs":         {fill(memory), "NoSpace 1048576 emptyDir work"},
		"a tmpfs too small":    {"fallocate -l 2M " + memory + "/f; ", "NoSpace 1048576 emptyDir work"},
		"a full ext4":          {fill(ext4), "NoSpace * volume work"},
		"a full XFS":           {fill(xfs), "NoSpace * volume work"},
		"a quota":              {fill(limited), "Quota 0 volume work"},
		"a read-only mount":    {"touch " + readOnly + "/f; ", "ReadOnly 0 work"},
		"open files":           {"ulimit -n 20; tail -f $(yes /dev/null | head -n 30) 2> /dev/null & sleep 1; kill $!; wait; ", "OpenFiles 20"},
		"a file's size":        {"ulimit -f 2; " + fill(programs), "FileSize 1024"},
		"CPU time":             {"(ulimit -t 1; while :; do :; done); ", "CPUTime 1"},
		"the stack":            {"(" + overflow + "); ", "Stack 65536"},
		"address space":        {"ulimit -v 20000; " + hog + "; ", "AddressSpace 20480000"},
		"seccomp":              {"MAKE_A_FORBIDDEN_CALL=1 " + os.Args[0] + "; ", "Seccomp 0 sync"},
		"an architecture":      {programs + "/riscv; ", "Architecture 0 riscv riscv64"},
		"Windows line ends":    {programs + "/windows; ", `Interpreter 0 windows /bin/sh\x0d`},
		"a missing loader":     {programs + "/dynamic; ", "Interpreter 0 dynamic /*/ld-other*"},
		"a user's processes":   {asProgram("forks"), "UserProcesses 4"},
		"locked memory":        {asProgram("locks"), "LockedMemory 65536"},
		"inotify's instances":  {asProgram("instances"), "InotifyInstances 128"},
		"inotify's watches":    {"f=/proc/sys/fs/inotify/max_user_watches; n=$(cat $f); echo 2 > $f; " + asProgram("watches") + "echo $n > $f; ", "InotifyWatches *"},
		"a script without #!":  {programs + "/plain; ", ""},
		"a missing program":    {"/missing; /bin/true; ", ""},
		"writes that succeed":  {"echo > " + memory + "/g; echo > " + ext4 + "/g; ls " + readOnly + "; ", ""},
		"a limit far away":     {"ulimit -n 64; ulimit -v 200000; ulimit -t 100; ", ""},
		"a limit met long ago": {fill(memory) + "sleep 11; ", ""},
	} {
		t.Run(name, func(t *testing.T) {
			container := newContainer(t)
			container.run(t, c.script+"exit 1")
			got := summarize(n.exitOf(t, container).GetFacts().GetLimit())
			if matches, _ := filepath.Match(strings.ReplaceAll(c.want, `\`, `\\`), got); !matches {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
	t.Run("no inodes", func(t *testing.T) {
		few := volume(t, "empty-dir", "-t tmpfs -o nr_inodes=5 none")
		c := newContainer(t)
		c.run(t, "cd "+few+"; touch 1 2 3 4 5 6")
		if got := summarize(n.exitOf(t, c).GetFacts().GetLimit()); got != "Inodes 5 emptyDir work" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("the PID limit", func(t *testing.T) {
		c := newContainer(t)
		guest.Sh(t, "echo 4 > %s/pids.max", c.cgroup)
		c.run(t, "for i in 1 2 3 4 5; do sleep 100 & done; exit 1")
		if got := summarize(n.exitOf(t, c).GetFacts().GetLimit()); got != "Processes 4" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a loop of failures makes no event, and a success no facts", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, "for i in $(seq 500); do echo 2> /dev/null > "+readOnly+"/f; done; exit 0")
		if e := n.exitOf(t, c); e.Facts != nil {
			t.Errorf("got %v", e)
		}
	})
	t.Run("a crash that the exit code hides", func(t *testing.T) {
		c := newContainer(t)
		c.run(t, "("+overflow+") | cat")
		e := n.exitOf(t, c)
		if site := e.GetFacts().GetCrash(); e.GetChildCrash().GetSignal() != 11 || site.GetFile() != "busybox" || site.GetOffset() == 0 {
			t.Errorf("got %v", e)
		}
	})
	for ignored, script := range map[bool]string{true: "", false: "trap : TERM; "} {
		t.Run(fmt.Sprint("SIGTERM ignored: ", ignored), func(t *testing.T) {
			c := newContainer(t)
			up := t.TempDir() + "/up"
			command := c.start(t, syscall.CLONE_NEWPID, script+"touch "+up+"; while :; do sleep 1; done")
			awaitFile(t, up)
			guest.Sh(t, "kill %d; kill -9 %[1]d", command.Process.Pid)
			reap(command)
			if e := n.exitOf(t, c); e.GetStopSignal().GetIgnored() != ignored {
				t.Errorf("got %v", e)
			}
		})
	}
	t.Run("an OOM kill of an exec, with files in memory", func(t *testing.T) {
		c := newContainer(t)
		up := t.TempDir() + "/up"
		guest.Sh(t, "echo 16M > %s/memory.max; rm -f %s/*", c.cgroup, memory)
		main := c.start(t, syscall.CLONE_NEWPID, "head -c 524288 /dev/zero > "+memory+"/kept; touch "+up+"; exec sleep 1000")
		awaitFile(t, up)
		// As with a runtime, the exec's parent stays outside the container.
		guest.Sh(t, "nsenter -t %d -p sh -c 'echo 0 > %s/cgroup.procs; exec %s' || true", main.Process.Pid, c.cgroup, hog)
		reap(main)
		use := n.exitOf(t, c).GetFacts().GetMemory()
		if !use.GetByExec() || len(use.GetFiles()) != 1 || use.GetFiles()[0].GetUsedBytes() != 512<<10 {
			t.Errorf("got %v", use)
		}
	})
	t.Run("an OOM kill of a child", func(t *testing.T) {
		c := newContainer(t)
		guest.Sh(t, "echo 16M > %s/memory.max", c.cgroup)
		c.run(t, hog+"; exit 0")
		if use := n.exitOf(t, c).GetFacts().GetMemory(); use.GetByExec() || use.GetLimitBytes() != 16<<20 {
			t.Errorf("got %v", use)
		}
	})
}
