//go:build lab && bench

package controlplane

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"golang.org/x/net/ipv4"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const subscribers, benchEvents, benchDatagrams = 10, 400_000, 2_000_000

func cpuSeconds(t *testing.T) float64 {
	return lab.Metric(t, metricsAddress, "process_cpu_seconds_total")
}

func peakMiB(t *testing.T) float64 { return statusMiB(t, "VmHWM") }

func statusMiB(t *testing.T, field string) (kib float64) {
	status, err := os.ReadFile(fmt.Sprint("/proc/", current.Process.Pid, "/status"))
	lab.Check(t, err)
	_, line, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(line, &kib)
	lab.Check(t, err)
	return kib / 1024
}

func liveMiB(t *testing.T) float64 {
	return lab.Metric(t, metricsAddress, "go_gc_heap_live_bytes") / (1 << 20)
}

// profile saves one beside the figures, for `go tool pprof`.
func profile(t *testing.T, name, path string) {
	if _, err := lab.Try(nil, "curl", "-fs", "-o", lab.Repo+"/build/"+name+".pprof", "http://"+metricsAddress+"/debug/pprof/"+path); err != nil {
		t.Error(err)
	}
}

// freezeControllers keeps the controller manager from taking simulated pods for orphans, and their nodes for dead.
func freezeControllers(t *testing.T) {
	for _, process := range []string{"controller-manager", "scheduler"} {
		lab.Run(t, lab.Repo+"/scripts/lab", "freeze", process)
		t.Cleanup(func() { lab.Run(t, lab.Repo+"/scripts/lab", "thaw", process) })
	}
}

// useShippedEnvironment gives the aggregator the manifest's settings for Go's garbage collector.
func useShippedEnvironment(t *testing.T) {
	read := func(path string) string {
		return lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "deployment", "epitaph-aggregator", "-o", "jsonpath={"+path+"}")
	}
	limit := resource.MustParse(read("..limits.memory"))
	t.Setenv("EPITAPH_MEMORY_LIMIT", fmt.Sprint(limit.Value()))
	t.Setenv("GOGC", read(`..env[?(@.name=="GOGC")].value`))
}

// fleetRun is one aggregator's life in a fleet.
type fleetRun struct {
	*fleet
	name string
	size int
	// paged keeps it from asking for streamed lists, which older API servers lack.
	paged bool
	// sparse gives it only a tenth of its pods.
	sparse bool
	// cold has the agents connect while it is still listing, as when no replica was left. Otherwise they come as after a failover.
	cold    bool
	figures map[string]float64
}

func (r *fleetRun) note(t *testing.T, name string, value float64) {
	r.figures[name] = value
	lab.Figure(t, name+"_at_"+r.name, value)
}

func TestMeasureFleet(t *testing.T) {
	lab.WaitLimit = lab.LongWait
	token := lab.WatcherToken(t, "subscriber", "")
	freezeControllers(t)
	useShippedEnvironment(t)
	f := &fleet{restartVerdict: judgeOneRestart(t)}
	small := &fleetRun{name: "500", size: 500}
	sparse := &fleetRun{name: "5000_sparse", size: 5000, sparse: true}
	large := &fleetRun{name: "5000", size: 5000}
	cold := &fleetRun{name: "5000_cold", size: 5000, cold: true}
	paged := &fleetRun{name: "5000_paged", size: 5000, paged: true}
	for _, r := range []*fleetRun{small, sparse, large, cold, paged} {
		t.Log("growing to", r.name)
		if r.sparse {
			f.setPods(t, f.members, false)
		}
		f.grow(t, r.size)
		if r == small || r == large {
			f.setPods(t, f.members, true)
		}
		r.fleet = f
		r.figures = map[string]float64{}
		t.Run(r.name, func(t *testing.T) {
			r.measureStart(t)
			if !r.cold && !r.paged {
				r.measureQuiet(t)
			}
			if r == small || r == large {
				r.measureFloods(t, token)
				r.note(t, "panic_in_a_storm_s", measurePanicInAStorm(t))
			}
			r.note(t, "aggregator_rss_mib", peakMiB(t))
			if connected := lab.Metric(t, metricsAddress, "epitaph_agents_connected"); connected < float64(r.size) {
				t.Errorf("only %v agents are still connected", connected)
			}
		})
	}
	if t.Failed() {
		return
	}
	worse := func(name string) float64 { return max(large.figures[name], paged.figures[name]) }
	for _, name := range []string{
		"aggregator_rss_mib", "aggregator_live_heap_mib", "aggregator_ready_s", "aggregator_listed_s", "aggregator_idle_millicores", "reconnect_s",
	} {
		lab.Figure(t, name, worse(name))
	}
	lab.Figure(t, "healthy_pods_rss_ratio", large.figures["aggregator_settled_mib"]/sparse.figures["aggregator_settled_mib"])
	lab.Figure(t, "panic_under_load_s", max(worse("panic_in_a_storm_s"), worse("panic_while_reconnecting_s")))
	lab.Figure(t, "cost_growth_ratio", small.figures["ingest_events_per_s"]/large.figures["ingest_events_per_s"])
	lab.Figure(t, "cold_reconnect_s", cold.figures["reconnect_s"])
	lab.Figure(t, "cold_panic_s", cold.figures["panic_while_reconnecting_s"])
}

// streamedLists counts the times that the API server has streamed all pods.
func streamedLists(t *testing.T) (count float64) {
	const series = `apiserver_watch_list_duration_seconds_count{group="",resource="pods",scope="cluster",version="v1"}`
	if _, value, found := strings.Cut(lab.Run(t, "kubectl", "get", "--raw", "/metrics"), series); found {
		_, err := fmt.Sscan(value, &count)
		lab.Check(t, err)
	}
	return count
}

func (r *fleetRun) measureStart(t *testing.T) {
	t.Setenv("KUBE_FEATURE_WatchListClient", fmt.Sprint(!r.paged))
	r.renewLeases(t)
	victim := newNode(t)
	victim.fill(t)
	stopRenewing := victim.keepRenewingLease(t)
	streamed := streamedLists(t)
	started := time.Now()
	startReplica(t, metricsAddress, "--log-level=info", "--pprof")
	lab.AwaitMetric(t, metricsAddress, "epitaph_leader", 1)
	r.note(t, "aggregator_ready_s", time.Since(started).Seconds())

	awaitListed := func() {
		lab.AwaitMetric(t, metricsAddress, "epitaph_judging", 1)
		r.note(t, "aggregator_listed_s", time.Since(started).Seconds())
	}
	if !r.cold {
		awaitListed()
	}
	stopRenewing()
	r.measureReconnect(t, victim)
	if r.cold {
		awaitListed()
	}
	if r.paged != (streamedLists(t) == streamed) {
		t.Error("the pods were not listed in the way that was asked for; streamed lists need EPITAPH_LAB_STREAMING")
	}
}

// measureReconnect has a node panic while the others connect.
func (r *fleetRun) measureReconnect(t *testing.T, victim *node) {
	var began time.Time
	var saving sync.WaitGroup
	defer saving.Wait()
	connect := func() {
		saving.Go(func() { profile(t, "reconnect-"+r.name, "profile?seconds=8") })
		began = time.Now()
		r.connect(t)
		time.Sleep(2 * time.Second)
	}
	r.note(t, "panic_while_reconnecting_s", victim.timeFilledPanic(t, connect, func() { victim.panic(t) }).Seconds())
	lab.AwaitMetric(t, metricsAddress, "epitaph_netconsole_nodes_armed", float64(r.size))
	r.note(t, "reconnect_s", time.Since(began).Seconds())
	r.note(t, "reconnect_api_requests", answers(t, `lane="reviews"`, `method="post"`))
}

func (r *fleetRun) measureQuiet(t *testing.T) {
	if r.size > 500 { // the fleet's restarts, and the earlier panics' pods, have to become history first
		lab.Eventually(t, func() error {
			held := lab.Metric(t, metricsAddress, "epitaph_pods_held")
			return lab.Unless(held < float64(r.size), "%v pods are held", held)
		})
	}
	profile(t, "heap-"+r.name, "heap?gc=1")
	began := time.Now()
	spent := cpuSeconds(t)
	profile(t, "idle-"+r.name, "profile?seconds=25")
	r.note(t, "aggregator_idle_millicores", 1000*(cpuSeconds(t)-spent)/time.Since(began).Seconds())
	r.note(t, "aggregator_settled_mib", statusMiB(t, "VmRSS"))
	r.note(t, "aggregator_quiet_rss_mib", peakMiB(t))
	r.note(t, "aggregator_quiet_live_heap_mib", liveMiB(t))
	r.note(t, "aggregator_stacks_mib", lab.Metric(t, metricsAddress, "go_memstats_stack_inuse_bytes")/(1<<20))
	calm := newNode(t)
	r.note(t, "panic_in_a_quiet_fleet_s", calm.timePanic(t, func() {}, func() { calm.panic(t) }).Seconds())
}

func (r *fleetRun) measureFloods(t *testing.T, token string) {
	profiled := func(name string, measure func() float64) {
		var saving sync.WaitGroup
		saving.Go(func() { profile(t, name+"-"+r.name, "profile?seconds=5") })
		r.note(t, name, measure())
		saving.Wait()
	}
	profiled("netconsole_datagrams_per_s", func() float64 { return r.measureDatagrams(t) })
	received := subscribe(t, token)
	profiled("ingest_events_per_s", func() float64 {
		return r.measureIngest(t, received, func(m *member) []*epitaphv1.Event { return m.exits })
	})
	crossing := &epitaphv1.SignalCrossing{
		Signal: "nodefs.available", Hard: true, Met: true, Available: 9 << 30, Capacity: 100 << 30, Threshold: 10 << 30,
	}
	event := &epitaphv1.Event{Time: timestamppb.Now(), Kind: &epitaphv1.Event_SignalCrossing{SignalCrossing: crossing}}
	crossings := slices.Repeat([]*epitaphv1.Event{event}, restartedPerNode)
	profiled("ingest_unjudged_per_s", func() float64 {
		return r.measureIngest(t, received, func(*member) []*epitaphv1.Event { return crossings })
	})
	profile(t, "flooded-heap-"+r.name, "heap?gc=1")
	r.note(t, "aggregator_live_heap_mib", liveMiB(t))
}

// subscribe counts the events that each subscriber gets.
func subscribe(t *testing.T, token string) *[subscribers]atomic.Uint64 {
	var received [subscribers]atomic.Uint64
	for i := range received {
		ctx, connection := lab.Dial(t, lab.HostIP, token)
		stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, &epitaphv1.WatchRequest{
			Kinds: []string{"container_exit", "signal_crossing"},
		})
		lab.Check(t, err)
		go func() {
			for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
				if response.GetEvent() != nil {
					received[i].Add(1)
				}
			}
		}()
	}
	lab.AwaitMetric(t, metricsAddress, "epitaph_watchers", subscribers)
	return &received
}

// measureIngest has each agent in turn send a few events. The exits' verdicts are stored, so each is judged, and none is written.
func (f *fleet) measureIngest(t *testing.T, received *[subscribers]atomic.Uint64, events func(*member) []*epitaphv1.Event) float64 {
	for i := range received {
		received[i].Store(0)
	}
	awaitAll := func(count uint64) {
		for i, deadline := 0, time.Now().Add(lab.LongWait); i < subscribers; {
			if received[i].Load() >= count {
				i++
			} else if time.Sleep(time.Millisecond); time.Now().After(deadline) {
				t.Fatalf("a subscriber has %d of %d events", received[i].Load(), count)
			}
		}
	}
	spent := cpuSeconds(t)
	acked := f.acked.Load()
	written := answers(t, `lane="pods"`, `method="patch"`)
	for sent := uint64(0); sent < benchEvents; {
		for _, m := range f.members {
			for _, event := range events(m) {
				m.outbox <- &epitaphv1.ReportRequest{
					Kind: &epitaphv1.ReportRequest_Event{Event: &epitaphv1.SequencedEvent{Sequence: f.sequence.Add(1), Event: event}},
				}
			}
			sent += restartedPerNode
			awaitAll(max(sent, 1000) - 1000) // fewer than the fleet has exits, so none is sent again before it has come through
		}
	}
	awaitAll(benchEvents)
	lab.Eventually(t, func() error {
		return lab.Unless(f.acked.Load()-acked >= benchEvents, "%d are acknowledged", f.acked.Load()-acked)
	})
	written = answers(t, `lane="pods"`, `method="patch"`) - written
	if written > 0 {
		t.Errorf("%v verdicts were written", written)
	}
	return benchEvents / (cpuSeconds(t) - spent)
}

// measureDatagrams sends ordinary lines with their secrets, from each node in turn. Only those that were accepted count.
func (f *fleet) measureDatagrams(t *testing.T) float64 {
	socket, err := net.ListenPacket("udp4", ":0")
	lab.Check(t, err)
	defer socket.Close()
	var messages []ipv4.Message
	for _, m := range f.members {
		line := fmt.Appendf(nil, "6,81734,912734011234,-;eth0: renamed from tmp3f2a1, entered forwarding state after link became ready\n epitaph=%s\n", m.keys.Load().GetSecret())
		messages = append(messages, ipv4.Message{Buffers: [][]byte{line}, OOB: (&ipv4.ControlMessage{Src: m.address}).Marshal(), Addr: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 6666}})
	}
	sender := ipv4.NewPacketConn(socket)
	spent := cpuSeconds(t)
	before := lab.Metric(t, metricsAddress, accepted)
	for sent := 0; sent < benchDatagrams; {
		n, err := sender.WriteBatch(messages[sent%len(messages):], 0)
		lab.Check(t, err)
		sent += n
	}
	return (lab.Metric(t, metricsAddress, accepted) - before) / (cpuSeconds(t) - spent)
}

// measurePanicInAStorm has a node panic while the verdicts of 1,000 other pods are due, and gives the slowest run.
func measurePanicInAStorm(t *testing.T) float64 {
	var slowest time.Duration
	for range benchRuns {
		storm := newStorm(t, 1000)
		victim := newNode(t)
		slowest = max(slowest, victim.timePanic(t, func() { storm.blow(t, 0) }, func() { victim.panic(t) }))
		storm.latencies(t)
	}
	return slowest.Seconds()
}
