//go:build guest

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	fullNode, nodeFiles = 110, 100_000
	// quietFor spans one audit of every folder.
	quietFor, scrapeInterval = 30 * time.Minute, 30 * time.Second
	forks, forkRounds        = 1000, 9
)

type footprint struct {
	// RSS is the highest sample, and includes Maps and Senders. StartPeak is the kernel's high-water mark, without them.
	RSS          float64 `json:"agent_rss_mib"`
	Anonymous    float64 `json:"agent_anonymous_mib"`
	Heap         float64 `json:"agent_heap_mib"`
	LiveHeap     float64 `json:"agent_live_heap_mib"`
	Maps         float64 `json:"agent_bpf_mib"`
	Senders      float64 `json:"agent_senders_mib"`
	StartPeak    float64 `json:"agent_start_peak_mib"`
	Millicores   float64 `json:"agent_idle_millicores"`
	ForkRatio    float64 `json:"fork_overhead_ratio"`
	PerFork      int64   `json:"instructions_per_fork"`
	SyscallRatio float64 `json:"syscall_overhead_ratio"`
	CreateRatio  float64 `json:"create_overhead_ratio"`
	ConnectRatio float64 `json:"connect_overhead_ratio"`
	// Profile is for go tool pprof.
	Profile []byte `json:"profile"`
}

// container makes a cgroup as a kubelet would, and returns a command that runs as the first process in it.
func container(pod types.UID, id string, command *exec.Cmd) *exec.Cmd {
	cgroup := fmt.Sprint("/sys/fs/cgroup/kubepods/burstable/pod", pod, "/", id)
	check(os.MkdirAll(cgroup, 0o700))
	fd := must(syscall.Open(cgroup, syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0))
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, UseCgroupFD: true, CgroupFD: fd}
	return command
}

// startPod gives a pod a process on an overlay, a bundle, a log and an emptyDir with files.
func startPod(n int) corev1.Pod {
	id := fmt.Sprintf("%064x", n)
	limit := resource.MustParse("1Gi")
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "bench",
			Name:      fmt.Sprint("shop-7c5ddbdf54-", n),
			UID:       types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012x", n)),
		},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{
				{Name: "main", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceEphemeralStorage: limit}}},
			},
			Volumes: []corev1.Volume{
				{Name: "work", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: &limit}}},
			},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning,
			ContainerStatuses: []corev1.ContainerStatus{
				{Name: "main", ContainerID: "containerd://" + id, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			},
		},
	}
	volume := fmt.Sprint(ext4Disk, "/pods/", pod.UID, "/volumes/kubernetes.io~empty-dir/work")
	layer := fmt.Sprint(ext4Disk, "/snapshots/", n)
	logs := fmt.Sprint(ext4Disk, "/logs/bench_", pod.Name, "_", pod.UID, "/main")
	check(shell(`mkdir -p %s %[2]s/fs %[2]s/work %[2]s/root %[3]s; echo started > %[3]s/0.log
		mount -t overlay -o lowerdir=/,upperdir=%[2]s/fs,workdir=%[2]s/work none %[2]s/root`, volume, layer, logs).Run())
	check(shell(`mkdir -p %s; echo {} > %[1]s/config.json`, "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"+id).Run())
	populate(volume, nodeFiles/fullNode+1)
	process := container(pod.UID, id, shell("exec sleep 100000"))
	process.SysProcAttr.Chroot, process.Dir = layer+"/root", "/"
	check(process.Start())
	return pod
}

// forkLoop takes the least of its rounds, since the kernel's deferred work can only add to one.
func forkLoop(pod types.UID) time.Duration {
	// A random layout changes how many page tables a fork copies, and so its cost by up to 2%.
	check(os.WriteFile("/proc/sys/kernel/randomize_va_space", []byte("0"), 0))
	var times []time.Duration
	for range forkRounds {
		time.Sleep(5 * time.Second)
		loop := container(pod, strings.Repeat("f", 64), shell("i=0; while [ $i -lt %d ]; do (:); i=$((i + 1)); done", forks))
		check(loop.Run())
		times = append(times, loop.ProcessState.UserTime()+loop.ProcessState.SystemTime())
	}
	log.Print("fork loops: ", times)
	return slices.Min(times)
}

func get(path string) []byte {
	response, err := http.Get("http://127.0.0.1:" + path)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	return must(io.ReadAll(response.Body))
}

// gauge reads one of the agent's metrics that has no labels.
func gauge(name string) (value float64) {
	_, rest, _ := strings.Cut(string(get("9472/metrics")), "\n"+name+" ")
	must(fmt.Sscan(rest, &value))
	return value
}

// profile comes after the quiet minutes, since it costs memory and CPU itself.
func profile() []byte {
	const seconds = 600
	taken := make(chan []byte)
	go func() { taken <- get(fmt.Sprint("9472/debug/pprof/profile?seconds=", seconds)) }()
	for {
		select {
		case samples := <-taken:
			return samples
		case <-time.After(scrapeInterval):
			get("9472/metrics")
		}
	}
}

// allWorking reports whether the last gasp is proven, every source works, and eBPF tracks every folder.
func allWorking() bool {
	var gasp coverage.Coverage
	if json.Unmarshal(get("9473/debug/coverage"), &gasp) != nil || gasp.State != wire.Proven {
		log.Print("the last gasp: ", gasp)
		return false
	}
	var all map[string]sources.Status
	var report struct {
		Pods []struct{ Folders []diskusage.Usage }
	}
	if json.Unmarshal(get("9473/debug/sources"), &all) != nil || json.Unmarshal(get("9473/debug/disk"), &report) != nil {
		return false
	}
	for name, status := range all {
		if status.State != sources.OK {
			log.Print(name, ": ", status)
			return false
		}
	}
	kept := 0
	for _, pod := range report.Pods {
		for _, f := range pod.Folders {
			if f.Method == diskusage.MethodEBPF && !f.Counting {
				kept++
			}
		}
	}
	return kept == 3*fullNode
}

// sum adds up a field of the files that a pattern names.
func sum(pattern, field string) (total float64) {
	for _, file := range must(filepath.Glob(pattern)) {
		content, _ := os.ReadFile(file) // a descriptor may close meanwhile
		var value float64
		if _, rest, ok := strings.Cut(string(content), "\n"+field+":"); ok {
			must(fmt.Sscan(rest, &value))
		}
		total += value
	}
	return total
}

// children returns the IDs of a process's children, which for the agent are the last gasp's senders.
func children(proc string) (pids []int) {
	for _, file := range must(filepath.Glob(proc + "/task/*/children")) {
		for pid := range strings.FieldsSeq(string(must(os.ReadFile(file)))) {
			pids = append(pids, must(strconv.Atoi(pid)))
		}
	}
	return pids
}

func cpuTimeOf(pids []int) (total time.Duration) {
	for _, pid := range pids {
		total += cpuTime(int32(^pid<<3 | 2)) // clock_getcpuclockid
	}
	return total
}

// measureFootprint runs the built agent, with the environment that the kernel's command line has passed on.
func measureFootprint() (f footprint) {
	check(shell(`ip link set lo up; modprobe overlay; mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
		echo +memory +pids > cgroup.subtree_control; mkdir -p kubepods/besteffort kubepods/burstable
		for d in kubepods kubepods/burstable; do echo +memory +pids > $d/cgroup.subtree_control; done`).Run())
	var pods []corev1.Pod
	for n := range fullNode {
		pods = append(pods, startPod(n))
	}
	check(shell("sync; sleep 30").Run())

	log.Print("starting the agent")
	args := append(startPeers(pods),
		"--node-name=bench", "--host-root=/", "--kubelet-root="+ext4Disk, "--pod-logs="+ext4Disk+"/logs", "--spool=/tmp/spool",
		"--pprof")
	agent := exec.CommandContext(context.Background(), "/epitaph-agent", args...) //nolint:gosec // this program's own flags
	agent.Stderr = os.Stderr
	check(agent.Start())
	await("every source to work", 10*time.Minute, func() bool {
		time.Sleep(20 * time.Second)
		return allWorking()
	})
	time.Sleep(3 * time.Minute) // the runtime gives back what the start has left

	log.Print("a quiet node")
	proc := fmt.Sprint("/proc/", agent.Process.Pid)
	senders := children(proc)
	for _, pid := range senders {
		f.Senders += sum(fmt.Sprint("/proc/", pid, "/smaps_rollup"), "Pss") / 1024 // they share one program
	}
	processes := slices.Concat(senders, []int{agent.Process.Pid})
	began := time.Now()
	spent := cpuTimeOf(processes)
	f.Maps = sum(proc+"/fdinfo/*", "memlock") / (1 << 20)
	for ; time.Since(began) < quietFor; time.Sleep(scrapeInterval) {
		if len(get("9472/metrics")) == 0 {
			log.Panic("the agent has stopped")
		}
		f.RSS = max(f.RSS, sum(proc+"/status", "VmRSS")/1024+f.Maps+f.Senders)
		f.Anonymous = max(f.Anonymous, sum(proc+"/status", "RssAnon")/1024)
	}
	f.Millicores = 1000 * (cpuTimeOf(processes) - spent).Seconds() / time.Since(began).Seconds()
	f.StartPeak = sum(proc+"/status", "VmHWM") / 1024
	f.LiveHeap = gauge("go_gc_heap_live_bytes") / (1 << 20)
	f.Heap = (gauge("go_memstats_heap_sys_bytes") - gauge("go_memstats_heap_released_bytes")) / (1 << 20)
	f.Profile = profile()
	probed := forkLoop(pods[0].UID)
	probedOpens := syscallLoop(pods[0].UID, "open")
	probedCreates := syscallLoop(pods[0].UID, "create")
	probedConnects := syscallLoop(pods[0].UID, "connect")
	check(agent.Process.Signal(syscall.SIGTERM))
	check(agent.Wait())
	bare := forkLoop(pods[0].UID)
	f.ForkRatio = float64(probed) / float64(bare)
	f.SyscallRatio = float64(probedOpens) / float64(syscallLoop(pods[0].UID, "open"))
	f.CreateRatio = float64(probedCreates) / float64(syscallLoop(pods[0].UID, "create"))
	f.ConnectRatio = float64(probedConnects) / float64(syscallLoop(pods[0].UID, "connect"))
	f.PerFork = int64(bare) / forks
	return f
}
