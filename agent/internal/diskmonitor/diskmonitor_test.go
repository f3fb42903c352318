package diskmonitor

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"google.golang.org/protobuf/proto"

	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const nodeDevice, imageDevice = 1, 2

func folder(kind, name string, bytes int64) *diskusage.Usage {
	return &diskusage.Usage{Folder: diskusage.Folder{Kind: kind, Name: name}, Sum: walk.Sum{Bytes: bytes, Inodes: 1}, Device: nodeDevice}
}

func podWith(spec kube.Pod, all ...*diskusage.Usage) pod {
	spec.UID = spec.Name
	if spec.Containers == nil {
		spec.Containers = []kube.Container{{Name: "main", Running: true}}
	}
	return pod{Pod: &spec, folders: all}
}

func second(n int) time.Time { return time.Unix(int64(n), 0) }

func TestFolders(t *testing.T) {
	p := kube.Pod{
		Namespace: "ns", Name: "p", UID: "1", ConfigMaps: []string{"conf"},
		EmptyDirs: []kube.EmptyDir{
			{Name: "work"}, {Name: "shm", InMemory: true},
		}, Containers: []kube.Container{{Name: "main", ID: "b", LastID: "a"}},
	}
	list := func() (got []string) {
		for _, f := range (Layout{KubeletRoot: "/k", PodLogs: "/l"}).folders(p, map[string]layers.Layer{"a": {Path: "/s/7/fs"}}) {
			got = append(got, f.Kind+" "+f.Path)
		}
		return got
	}
	want := []string{
		"emptyDir /k/pods/1/volumes/kubernetes.io~empty-dir/work", "memoryEmptyDir /k/pods/1/volumes/kubernetes.io~empty-dir/shm",
		"configMap /k/pods/1/volumes/kubernetes.io~configmap/conf", "logs /l/ns_p_1/main", "layer /s/7/fs",
	}
	if got := list(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	p.Finished = true
	if !slices.Equal(list(), want[3:]) {
		t.Errorf("got %q for a finished pod", list())
	}
}

func TestALimitWarnsOnceWhenNearAndOnceWhenPassed(t *testing.T) {
	var w limitWatch
	var got []string
	for i, bytes := range []int64{79, 80, 75, 85, 100, 101, 95, 120, 10, 101, 10, 10, 10, 150} { // a minute apart
		p := podWith(kube.Pod{EmptyDirs: []kube.EmptyDir{{Name: "work", LimitBytes: 100}}}, folder(wire.EmptyDir, "work", bytes))
		for _, e := range w.check([]pod{p}, nodeDevice, second(60*i)) {
			got = append(got, fmt.Sprint(e.GetStorageWarning().GetUsedBytes(), "/", e.GetStorageOverrun().GetUsedBytes()))
		}
		if (len(w.overruns) == 1) != (bytes > 100) {
			t.Errorf("at %d the overruns are %v", bytes, w.overruns)
		}
	}
	if want := []string{"80/0", "0/101", "0/150"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhatCountsAgainstALimit(t *testing.T) {
	far := folder(wire.Layer, "main", 1000)
	far.Device = imageDevice
	p := podWith(kube.Pod{
		DiskLimit: 50, Containers: []kube.Container{{Name: "main", Running: true, DiskLimit: 20}, {Name: "init", DiskLimit: 50}},
	},
		far, folder(wire.Logs, "main", 1), folder(wire.EmptyDir, "main", 10), folder(wire.MemoryEmptyDir, "shm",
			100), folder(wire.Logs, "init", 10_000))
	var got []string
	for _, l := range limitsOf(p, nodeDevice) {
		got = append(got, fmt.Sprint(l.container, "=", l.use().GetUsedBytes()))
	}
	if want := []string{"main=1", "=1011"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEvictionOrder(t *testing.T) {
	hidden := folder(wire.EmptyDir, "work", 2)
	far := folder(wire.Layer, "main", 900)
	hidden.DeletedOpen.Bytes, far.Device = 5000, imageDevice
	pods := []pod{
		podWith(kube.Pod{Name: "within", Priority: -5, DiskRequest: 800}, folder(wire.EmptyDir, "work", 700)),
		podWith(kube.Pod{Name: "important", Priority: 10}, folder(wire.EmptyDir, "work", 9000)),
		podWith(kube.Pod{Name: "hidden"}, hidden),
		podWith(kube.Pod{Name: "layer"}, far, folder(wire.Logs, "main", 1)),
		podWith(kube.Pod{Name: "over", DiskRequest: 90}, folder(wire.EmptyDir, "work", 100)),
		podWith(kube.Pod{Name: "plain"}, folder(wire.Logs, "main", 20)),
		podWith(kube.Pod{Name: "critical", Critical: true}, folder(wire.Logs, "main", 9999)),
	}
	for _, c := range []struct {
		space          Space
		resource, want string
	}{
		{Space{Device: nodeDevice, Roles: []string{NodeFS}}, wire.Disk, "plain over hidden layer important within"},
		{Space{Device: imageDevice, Roles: []string{ImageFS}}, wire.Disk, "layer within hidden plain over important"},
		{Space{Device: nodeDevice, Roles: []string{NodeFS}}, wire.Inodes, "within hidden layer plain over important"},
		{Space{Device: 3, Roles: []string{LogFS}}, wire.Disk, ""},
	} {
		var got []string
		for _, candidate := range evictionOrder(pods, &filesystem{Space: c.space}, c.resource) {
			got = append(got, candidate.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v, %s: got %v, want %s", c.space.Roles, c.resource, got, c.want)
		}
	}
}

const capacity = 1_000_000_000

// replay fills a filesystem whose threshold is at 90%, and returns its warnings.
func replay(seconds int, unusedImages int64, podHolds func(second int) int64) (warnings []*epitaphv1.Event) {
	fs := &filesystem{
		Space: Space{Name: NodeFS, Device: nodeDevice, Roles: []string{NodeFS, ImageFS}, NoPod: walk.Sum{Bytes: capacity / 2}},
	}
	g := &gauge{Tracker: growth.Tracker{Resource: wire.Disk}}
	for i := range seconds {
		held := podHolds(i)
		g.Reading = Reading{Available: capacity/2 - held, Capacity: capacity, Threshold: capacity / 10, Met: capacity/2-held < capacity/10}
		g.Add(second(i), growth.Sample{Used: capacity/2 + held, Pods: map[string]growth.Use{"export": {Held: held}, "quiet": {Held: 9}}})
		work := folder(wire.EmptyDir, "work", held)
		work.Files = []diskusage.File{{Name: "big"}, {Name: "out.csv", BytesPerSecond: 5}}
		pods := []pod{podWith(kube.Pod{Name: "export", Priority: 1}, work), podWith(kube.Pod{Name: "quiet"}, folder(wire.Logs, "main", 9))}
		images := func() layers.Unused {
			return layers.Unused{Sum: walk.Sum{Bytes: unusedImages}, Measured: second(i - 10)}
		}
		if warning := g.check(fs, pods, 0.75, images, second(i)); warning != nil {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func TestFilesystemWarnings(t *testing.T) {
	const percent = capacity / 100
	for name, c := range map[string]struct {
		images int64
		holds  func(int) int64
		want   string
	}{
		"one large step":         {0, func(s int) int64 { return int64(s) + int64(min(s/100, 1))*20*percent }, ""},
		"a slow rise":            {0, func(s int) int64 { return int64(s) * percent / 200 }, ""},
		"unused images":          {20 * percent, func(int) int64 { return 34 * percent }, ""},
		"wavering at the level":  {0, func(s int) int64 { return 24*percent + int64(s/30%2)*2*percent }, "level"},
		"a level that ends":      {0, func(s int) int64 { return int64(1-min(s/600, 1)) * 30 * percent }, "level cleared"},
		"growth that ends":       {0, func(s int) int64 { return int64(min(s, 300)) * percent / 30 }, "forecast cleared"},
		"growth that speeds up":  {0, func(s int) int64 { return int64(min(s, 300))*percent/30 + int64(min(max(s-300, 0), 28))*percent/2 }, "forecast forecast cleared"},
		"growth to the eviction": {0, func(s int) int64 { return int64(min(s, 45)) * percent }, "forecast forecast forecast"},
	} {
		var got []string
		for _, e := range replay(1800, c.images, c.holds) {
			if w := e.GetFilesystemWarning(); w.GetCleared() {
				got = append(got, "cleared")
			} else {
				got = append(got, w.GetCause())
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestAForecastSaysWhenWhoAndInWhatOrder(t *testing.T) {
	const perSecond = capacity * 4 / 10 / 2400 // it takes 40 minutes
	e := replay(1200, 0, func(s int) int64 { return int64(s) * perSecond })[0]
	w := e.GetFilesystemWarning()
	if left := w.GetTimeLeft().AsDuration(); left.Round(time.Minute) != 30*time.Minute || e.GetTime().AsTime().Add(left).Round(time.Minute).Unix() != 2400 {
		t.Errorf("got %v", e)
	}
	if g := w.GetGrowers(); len(g) != 1 || g[0].GetPod().GetUid() != "export" || g[0].GetPerSecond() < perSecond*95/100 || g[0].GetPerSecond() > perSecond*105/100 ||
		len(g[0].GetFiles()) != 1 || g[0].GetFiles()[0].GetName() != "out.csv" {
		t.Errorf("got the growers %v", g)
	}
	if order := w.GetEvictionOrder(); len(order) != 2 || order[0].GetUid() != "quiet" {
		t.Errorf("got the order %v", order)
	}
}

func TestTheLargestWarningFitsTheSpool(t *testing.T) {
	ref := &epitaphv1.PodRef{Uid: strings.Repeat("u", 36)}
	w := &epitaphv1.FilesystemWarning{}
	file := &epitaphv1.GrowingFile{Name: strings.Repeat("n", wire.MaxFileNameBytes), Place: &epitaphv1.Place{Name: strings.Repeat("v", 63)}}
	for range wire.MaxGrowers {
		w.Growers = append(w.Growers, &epitaphv1.Grower{Pod: ref, Files: []*epitaphv1.GrowingFile{file, file}})
	}
	w.EvictionOrder = slices.Repeat([]*epitaphv1.PodRef{ref}, wire.MaxEvictionOrder)
	shorten(w)
	if proto.Size(w) > maxWarningBytes || len(w.GetGrowers()[0].GetFiles()) == 0 {
		t.Errorf("got %d bytes: %v", proto.Size(w), w)
	}
}

func TestEachPodsSeriesComeOnce(t *testing.T) {
	m := New(Config{Ledger: &diskusage.Ledger{}, PodMetrics: true})
	older := podWith(kube.Pod{Namespace: "shop", Name: "web-0"}, folder(wire.EmptyDir, "work", 7))
	newer := podWith(kube.Pod{Namespace: "shop", Name: "web-0"}, folder(wire.EmptyDir, "work", 9))
	newer.UID = "another"
	m.pods = []pod{older, newer}
	const want = `# HELP epitaph_agent_pod_disk_bytes What a pod holds in one place, deleted files included.
# TYPE epitaph_agent_pod_disk_bytes gauge
epitaph_agent_pod_disk_bytes{kind="emptyDir",name="work",pod_name="web-0",pod_namespace="shop"} 9
`
	// Gatherers makes the checks that Gather leaves out.
	if err := testutil.GatherAndCompare(prometheus.Gatherers{m}, strings.NewReader(want), "epitaph_agent_pod_disk_bytes"); err != nil {
		t.Error(err)
	}
	m.PodMetrics = false
	if count, err := testutil.GatherAndCount(m); count != 0 || err != nil {
		t.Errorf("got %d series and %v where they are turned off", count, err)
	}
}

func TestGrowthOutsidePodsIsToldFromTheirs(t *testing.T) {
	const rate = 1_000_000
	for _, c := range []struct {
		outside, inPod int64
		counting, want bool
	}{{rate, 10, false, true}, {rate, rate / 2, false, true}, {rate / 2, rate, false, false}, {0, rate, false, false}, {rate, 0, true, false}} {
		fs := &filesystem{Space: Space{Name: NodeFS, Device: nodeDevice, Roles: []string{NodeFS}}}
		g := &gauge{Tracker: growth.Tracker{Resource: wire.Disk}}
		var warning *epitaphv1.FilesystemWarning
		for i := 0; warning == nil; i++ {
			held := 17<<20 + int64(i)*c.inPod
			used := capacity/2 + held + int64(i)*c.outside
			g.Reading = Reading{Available: capacity - used, Capacity: capacity, Threshold: capacity / 10}
			g.Add(second(i), growth.Sample{Used: used, Pods: map[string]growth.Use{"small": {Held: held}}})
			work := folder(wire.EmptyDir, "work", held)
			work.Counting = c.counting
			warning = g.check(fs, []pod{podWith(kube.Pod{Name: "small"}, work)}, 0.75, nil, second(i)).GetFilesystemWarning()
		}
		got := warning.GetOutsidePodsPerSecond()
		if wire.FillsOutsidePods(warning) != c.want || !c.counting && (got < c.outside*9/10 || got > c.outside*11/10) {
			t.Errorf("%+v: got %v", c, warning)
		}
	}
}
