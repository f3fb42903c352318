package facts

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/bundles"
	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/limits"
	"epitaph.dev/epitaph/agent/internal/nodefaults"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var raw = bpf.Exit{PodCgroup: "pod", ContainerCgroup: "container"}

// newGatherer is on a node that has just these files.
func newGatherer(t *testing.T, files map[string]string) *Gatherer {
	root := t.TempDir()
	for name, content := range files {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pod := kube.Pod{UID: "uid", Containers: []kube.Container{{Name: "proxy", ID: "other"}, {Name: "main", ID: "id"}}, HostPaths: []string{"/mnt/ssd/x", "/etc"}}
	return &Gatherer{
		Root: host.Root(root), KubeletRoot: "/var/lib/kubelet",
		FindTree: func() (cgroups.Tree, error) { return cgroups.Tree{Root: root, Pods: root + "/kubepods"}, nil },
		Pods:     func() []kube.Pod { return []kube.Pod{pod} },
		Bundles:  bundles.NewHolder(host.Root(root), new(sources.Board).Add("bundles")),
		Limits:   &limits.Watcher{}, Usage: &usage.Sampler{}, Faults: &nodefaults.Log{},
	}
}

func eventOf(exit *epitaphv1.ContainerExit) *epitaphv1.Event {
	exit.ContainerId = "id"
	return &epitaphv1.Event{Pod: &epitaphv1.PodRef{Uid: "uid"}, Kind: &epitaphv1.Event_ContainerExit{ContainerExit: exit}}
}

func TestOnlyAnExitInTroubleIsLookedInto(t *testing.T) {
	for want, exits := range map[string][]*epitaphv1.ContainerExit{
		"":     {{}},
		"main": {{ExitCode: 1}, {StopSignal: &epitaphv1.Signal{}}, {ChildCrash: &epitaphv1.ChildDeath{}}},
	} {
		for _, exit := range exits {
			newGatherer(t, nil).Add(t.Context(), raw, eventOf(exit))
			if exit.GetContainer() != want || exit.Facts != nil {
				t.Errorf("got %v", exit)
			}
		}
	}
}

func TestMemoryHasAStoryOnlyAtThePodsOwnLimit(t *testing.T) {
	g := newGatherer(t, map[string]string{"kubepods/burstable/pod/container/memory.stat": "anon 0\nshmem 300\n"})
	for scope, want := range map[epitaphv1.OOMScope]int64{epitaphv1.OOMScope_OOM_SCOPE_CONTAINER: 1000, epitaphv1.OOMScope_OOM_SCOPE_NODE: 0} {
		exit := &epitaphv1.ContainerExit{ExitCode: 137, FatalSignal: &epitaphv1.Signal{
			OomKill: &epitaphv1.OOMKill{Scope: scope, LimitBytes: 1000, UsedBytes: 1000},
		}}
		g.Add(t.Context(), raw, eventOf(exit))
		if got := exit.GetFacts().GetMemory(); got.GetLimitBytes() != want {
			t.Errorf("%s: got %v", scope, got)
		}
	}
}

func TestTheLowerOfTwoLimitsOnProcessesCounts(t *testing.T) {
	for _, c := range []struct {
		pod, container string
		want           int64
	}{{"100", "4000", 100}, {"max", "50", 50}, {"max", "max", 0}} {
		g := newGatherer(t, map[string]string{"kubepods/pod/pids.max": c.pod, "kubepods/pod/container/pids.max": c.container})
		if got := g.locate(raw, eventOf(&epitaphv1.ContainerExit{})).processLimit(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// Every pod uses those two, so an error on one of them would explain every failure on the node.
func TestTheNodesOwnDisksAreNoPodsVolumes(t *testing.T) {
	var table string
	for minor, point := range []string{"/", "/var/lib/kubelet", "/mnt/ssd", "/var/lib/kubelet/pods/uid/volumes/kubernetes.io~csi/data/mount"} {
		table += fmt.Sprintf("1 0 8:%d / %s rw - ext4 disk rw\n", minor, point)
	}
	g := newGatherer(t, map[string]string{"proc/1/mountinfo": table})
	got := g.failure(g.locate(raw, eventOf(&epitaphv1.ContainerExit{}))).Volumes()
	if !slices.Equal(got, []uint64{unix.Mkdev(8, 3), unix.Mkdev(8, 2)}) {
		t.Errorf("got %x", got)
	}
}

func TestAHeapsSetting(t *testing.T) {
	for command, want := range map[string]*epitaphv1.Heap{
		"java -jar a.jar":                        {Runtime: "JVM", MaxPercent: 75},
		"sh -c java -Xmx1g -Xmx512M -jar a.jar":  {Runtime: "JVM", MaxBytes: 512 << 20},
		"java -XX:MaxHeapSize=4096 -Xmx${HEAP}m": {Runtime: "JVM", MaxBytes: 4096},
	} {
		if got := heapSetting(strings.Fields(command), []string{"JAVA_TOOL_OPTIONS=-XX:MaxRAMPercentage=75.0"}); !proto.Equal(got, want) {
			t.Errorf("%s: got %v", command, got)
		}
	}
	if got := heapSetting(nil, []string{"NODE_OPTIONS=--max_old_space_size=64"}); got.GetRuntime() != "Node" || got.GetMaxBytes() != 64<<20 {
		t.Errorf("got %v", got)
	}
	if got := heapSetting([]string{"java", "-Xms1g"}, nil); got != nil {
		t.Errorf("got %v", got)
	}
}

func TestASandboxIsToldByItsBundleAndNotItsName(t *testing.T) {
	id := strings.Repeat("a", 64)
	for annotations, want := range map[string]bool{
		`"io.kubernetes.cri.container-type": "sandbox"`: true, `"io.kubernetes.cri-o.ContainerType": "sandbox"`: true,
		`"io.kubernetes.cri.container-type": "container"`: false,
	} {
		exit := &epitaphv1.ContainerExit{Process: &epitaphv1.Process{Name: "pause"}}
		event := eventOf(exit)
		exit.ContainerId = id
		files := map[string]string{"run/containerd/io.containerd.runtime.v2.task/k8s.io/" + id + "/config.json": `{"annotations": {` + annotations + "}}"}
		newGatherer(t, files).Add(t.Context(), raw, event)
		if exit.GetSandbox() != want {
			t.Errorf("%s: got %v", annotations, exit)
		}
	}
}
