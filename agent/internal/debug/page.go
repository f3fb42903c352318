package debug

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/diskmonitor"
	"epitaph.dev/epitaph/agent/internal/diskusage"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/agent/internal/usage"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const shownExits = 20

// view is what the page shows.
type view struct {
	Node     string
	Level    int
	Time     time.Time
	Disk     diskmonitor.Report
	Signals  eviction.Report
	Memory   []usage.Report
	Sources  map[string]sources.Status
	Coverage coverage.Coverage
	Exits    []exit
	History  func(podUID string) []int64
}

type exit struct {
	Time                         time.Time
	Pod, Container, Process, How string
}

func (p Pages) servePage(w http.ResponseWriter, r *http.Request) {
	v := view{
		Node:     p.Node,
		Level:    p.Level,
		Time:     time.Now().UTC(),
		Disk:     p.Disk(),
		Signals:  p.Signals(),
		Memory:   p.Memory(),
		Sources:  p.Sources(),
		Coverage: p.Coverage(),
		Exits:    p.exits(),
		History:  p.History,
	}
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	templ.Handler(page(v)).ServeHTTP(w, r)
}

func (p Pages) exits() (exits []exit) {
	pods := p.Pods()
	for _, recent := range slices.Backward(p.Events.list()) {
		ended := recent.event.GetContainerExit()
		if ended == nil || ended.GetSandbox() || len(exits) == shownExits {
			continue
		}
		id := ended.GetContainerId()
		now := namesOf(recent.event, pods) // the pod's status may have shown the container only since
		exits = append(exits, exit{
			Time:      recent.event.GetTime().AsTime(),
			Pod:       cmp.Or(recent.names.pod, now.pod, recent.event.GetPod().GetUid()),
			Container: cmp.Or(recent.names.container, now.container, id[:min(len(id), 12)]),
			Process:   ended.GetProcess().GetName(),
			How:       describeExit(ended),
		})
	}
	return exits
}

// names are those of an exit's pod and container. Each is empty where it is not known.
type names struct{ pod, container string }

func namesOf(event *epitaphv1.Event, pods []kube.Pod) (n names) {
	i := slices.IndexFunc(pods, func(pod kube.Pod) bool { return pod.UID == event.GetPod().GetUid() })
	if i < 0 {
		return n
	}
	n.pod = pods[i].Namespace + "/" + pods[i].Name
	for _, c := range pods[i].Containers {
		if id := event.GetContainerExit().GetContainerId(); c.ID == id || c.LastID == id {
			n.container = c.Name
		}
	}
	return n
}

func describeExit(ended *epitaphv1.ContainerExit) string {
	signal := ended.GetFatalSignal()
	name := unix.SignalName(unix.Signal(signal.GetNumber()))
	switch {
	case signal == nil:
		return fmt.Sprint("exit ", ended.GetExitCode())
	case signal.GetOomKill() != nil:
		return "out of memory"
	case name == "":
		name = fmt.Sprint("signal ", signal.GetNumber())
	}
	if sender := signal.GetSender(); sender != nil {
		return name + " from " + sender.GetName()
	}
	return name
}

// amount formats a figure as bytes or as a count, by the name of its resource or eviction signal.
func amount(of string, n int64) string {
	if strings.Contains(of, wire.Inodes) || of == eviction.PIDs {
		return strconv.FormatInt(n, 10)
	}
	return text.Bytes(n)
}

func bytesIfAny(n int64) string {
	if n == 0 {
		return ""
	}
	return text.Bytes(n)
}

func span(seconds int64) string { return text.Duration(time.Duration(seconds) * time.Second) }

func share(fraction float64) string { return fmt.Sprintf("%.0f%%", 100*fraction) }

func describeMethod(f *diskusage.Usage) string {
	words := "by " + f.Method
	if f.WhyWalked != "" {
		words += " (" + f.WhyWalked + ")"
	}
	if f.Counting {
		words += ", still counting"
	}
	return words
}

func describeFile(file diskusage.File) string {
	words := text.Bytes(file.Bytes)
	if file.BytesPerSecond != 0 {
		words += ", +" + text.Bytes(file.BytesPerSecond) + "/s"
	}
	if file.Deleted {
		words += ", deleted"
	}
	return words
}

func describeChannel(c coverage.Channel) string {
	if c.Why == "" {
		return c.Name + " is " + c.State + "."
	}
	return c.Name + " is " + c.State + " (" + c.Why + ")."
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

type segment struct {
	Class, From, Width string
}

func bar(fs diskmonitor.FilesystemReport, g diskmonitor.GaugeReport) (segments []segment) {
	pods, deleted := fs.Pods.Bytes, fs.DeletedOpen.Bytes
	if g.Resource == wire.Inodes {
		pods, deleted = fs.Pods.Inodes, fs.DeletedOpen.Inodes
	}
	rest := max(g.Capacity-g.Available-pods-deleted, 0)
	var from int64
	add := func(class string, width int64) {
		segments = append(segments, segment{class, percent(from, g.Capacity), percent(width, g.Capacity)})
		from += width
	}
	add("rest", rest)
	add("pods", pods)
	add("deleted", deleted)
	return segments
}

// sparkline draws a history in a box of 180 by 28, from zero to its own peak or to a limit above that.
func sparkline(history []int64, limit int64) string {
	var points strings.Builder
	peak := slices.Max(append([]int64{1, limit}, history...))
	for i, value := range history {
		x := 180 * float64(i) / float64(max(len(history)-1, 1))
		y := 27 - 26*float64(value)/float64(peak)
		fmt.Fprintf(&points, "%.0f,%.1f ", x, y)
	}
	return points.String()
}

func formatGrowth(history []int64) string {
	if len(history) == 0 || history[len(history)-1] == slices.Min(history) {
		return ""
	}
	return "+" + text.Bytes(history[len(history)-1]-slices.Min(history))
}
