package usage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// second is what a container does in one. Its thread 8 sleeps in that function, for the so manieth time, and its shell waits for it.
type second struct {
	millicores, stalledPercent int
	function, state            string
	sleeps                     int
}

// observed is what the sampler says, for a stop at 200 s and an end at 240 s.
type observed struct{ before, after, present, warned string }

func brief(a *epitaphv1.Activity) string {
	if a == nil {
		return ""
	}
	line := fmt.Sprintln(a.GetState(), a.GetMillicores()+a.GetStalledPercent(), a.GetWaitsIn(), a.GetProcess())
	if a.GetUninterruptible() {
		line += " D"
	}
	return strings.Join(strings.Fields(line), " ")
}

func observe(t *testing.T, does func(at int) second) (got observed) {
	root := t.TempDir()
	folder := filepath.Join("pod"+uid, id)
	write := func(name string, content ...any) {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700)
		if err := os.WriteFile(filepath.Join(root, name), fmt.Append(nil, content...), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(folder+"/../memory.max", "max")
	write(folder+"/memory.max", 100*mib)
	write(folder+"/memory.current", 100*mib)
	write(folder+"/memory.stat", "anon ", 10*mib)
	write(folder+"/cgroup.threads", "7\n8\n9\n")
	write("proc/7/wchan", "do_wait")
	write("proc/7/comm", "sh\n")
	write("proc/8/comm", "cat\n")
	synctest.Test(t, func(t *testing.T) {
		s := &Sampler{
			Root:     host.Root(root),
			FindTree: func() (cgroups.Tree, error) { return cgroups.Tree{Pods: root}, nil },
			Emit:     func(e *epitaphv1.Event) { got.warned += brief(e.GetStallWarning().GetActivity()) },
		}
		pod := kube.Pod{UID: uid, Containers: []kube.Container{{ID: id, Running: true, Started: time.Now()}}}
		stopped := time.Now().Add(200 * time.Second)
		for at, used, stalled := 0, 1, 1; at < 240; at++ {
			now := does(at)
			used += 1000 * now.millicores
			stalled += 10_000 * now.stalledPercent
			write(folder+"/cpu.stat", "usage_usec ", used)
			write(folder+"/memory.pressure", "some avg10=0.00 total=999999999\nfull avg10=0.00 total=", stalled, "\n")
			write("proc/8/wchan", now.function)
			write("proc/8/status", "Name:\tcat\nState:\t", now.state, "\nvoluntary_ctxt_switches:\t", now.sleeps)
			pod.Terminating = at > 200
			s.follow([]kube.Pod{pod})
			s.sampleDue(t.Context())
			time.Sleep(time.Second)
		}
		before, after := s.Activity(id, stopped, time.Now())
		present, _ := s.Present(id)
		got.before, got.after, got.present = brief(before), brief(after), brief(present)
	})
	return got
}

func TestWorkingOrWaiting(t *testing.T) {
	const frozen, server, thrashes = "Idle 0 Filesystem cat D", "Idle 0 Input cat", "Thrashing 60"
	always := func(s second) func(int) second { return func(int) second { return s } }
	until := func(end int, first, then second) func(int) second {
		return func(at int) second {
			if at < end {
				return first
			}
			return then
		}
	}
	work, pipe := second{millicores: 900}, second{function: "pipe_read"}
	for name, c := range map[string]struct {
		does func(int) second
		want observed
	}{
		"a hang":               {until(20, work, pipe), observed{"Idle 0 Pipe cat", "Idle 0 Pipe cat", "Idle 0 Pipe cat", ""}},
		"work":                 {until(20, pipe, work), observed{"Busy 900", "Busy 900", "Busy 900", ""}},
		"a hang in a shutdown": {until(201, work, pipe), observed{"Busy 900", "Idle 0 Pipe cat", "", ""}},
		"neither":              {always(second{millicores: 20}), observed{}},
		"an idle server":       {always(second{function: "ep_poll", state: "S"}), observed{server, server, server, ""}},
		"a frozen volume":      {always(second{function: "percpu_rwsem_wait", state: "D"}), observed{frozen, frozen, frozen, frozen}},
		"a slow disk":          {func(at int) second { return second{function: "io_schedule", state: "D", sleeps: at} }, observed{frozen, frozen, frozen, ""}},
		"thrashing":            {always(second{millicores: 300, stalledPercent: 60}), observed{thrashes, thrashes, thrashes, thrashes}},
		"some reclaim":         {always(second{millicores: 300, stalledPercent: 5}), observed{"Busy 300", "Busy 300", "Busy 300", ""}},
	} {
		if got := observe(t, c.does); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
