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

	"golang.org/x/net/ipv4"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const subscribers, benchEvents, benchDatagrams = 10, 400_000, 2_000_000

func cpuSeconds(t *testing.T) float64 {
	return lab.Metric(t, metricsAddress, "process_cpu_seconds_total")
}

func peakMiB(t *testing.T) (kib float64) {
	status, err := os.ReadFile(fmt.Sprint("/proc/", current.Process.Pid, "/status"))
	lab.Check(t, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(line, &kib)
	lab.Check(t, err)
	return kib / 1024
}

// profile saves one beside the figures, for `go tool pprof`.
func profile(t *testing.T, name, path string) {
	if _, err := lab.Try(nil, "curl", "-fs", "-o", lab.Repo+"/build/"+name+".pprof", "http://"+metricsAddress+"/debug/pprof/"+path); err != nil {
		t.Error(err)
	}
}

// The controller manager would take the fleet's pods for orphans, and its nodes for dead.
func TestMeasureFleet(t *testing.T) {
	lab.WaitLimit = lab.LongWait
	for _, process := range []string{"controller-manager", "scheduler"} {
		lab.Run(t, lab.Repo+"/scripts/lab", "freeze", process)
	}
	for _, name := range []string{"GOGC", "GOMEMLIMIT"} {
		t.Setenv(name, lab.Run(t, "kubectl", "-n", lab.Namespace, "get", "deployment", "epitaph-aggregator", "-o",
			`jsonpath={..env[?(@.name=="`+name+`")].value}`))
	}
	token := lab.WatcherToken(t, "subscriber", "")
	f := &fleet{}
	for _, size := range []int{500, 5000} {
		f.grow(t, size)
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			note := func(name string, value float64) { lab.Figure(t, fmt.Sprint(name, "_at_", size), value) }
			began := time.Now()
			startAggregator(t, "--log-level=info", "--pprof")
			note("aggregator_start_s", time.Since(began).Seconds())

			var reconnecting time.Time
			var requests float64
			victim := newNode(t)
			note("panic_while_reconnecting_s", victim.timePanic(t, func() {
				reconnecting = time.Now()
				requests = answers(t, `lane="reviews"`)
				f.run(t)
				time.Sleep(2 * time.Second)
			}, func() { victim.panic(t) }).Seconds())
			lab.AwaitMetric(t, metricsAddress, "epitaph_netconsole_nodes_armed", float64(size))
			note("reconnect_s", time.Since(reconnecting).Seconds())
			note("reconnect_api_requests", answers(t, `lane="reviews"`)-requests)

			began = time.Now()
			spent := cpuSeconds(t)
			profile(t, fmt.Sprint("idle-", size), "profile?seconds=25")
			note("aggregator_idle_millicores", 1000*(cpuSeconds(t)-spent)/time.Since(began).Seconds())
			profile(t, fmt.Sprint("heap-", size), "heap?gc=1")
			note("aggregator_rss_mib", peakMiB(t))
			calm := newNode(t)
			note("panic_in_a_quiet_fleet_s", calm.timePanic(t, func() {}, func() { calm.panic(t) }).Seconds())
			profiled := func(name string, measure func() float64) {
				var saving sync.WaitGroup
				saving.Go(func() { profile(t, fmt.Sprint(name, "-", size), "profile?seconds=5") })
				note(name, measure())
				saving.Wait()
			}
			profiled("netconsole_datagrams_per_s", func() float64 { return f.measureDatagrams(t) })
			received := subscribe(t, token)
			profiled("ingest_events_per_s", func() float64 {
				return f.measureIngest(t, received, func(m *member) []*epitaphv1.Event { return m.exits })
			})
			crossings := slices.Repeat([]*epitaphv1.Event{{Time: timestamppb.Now(), Kind: &epitaphv1.Event_SignalCrossing{SignalCrossing: &epitaphv1.SignalCrossing{
				Signal: "nodefs.available", Hard: true, Met: true, Available: 9 << 30, Capacity: 100 << 30, Threshold: 10 << 30,
			}}}}, restartedPerNode)
			profiled("ingest_unjudged_per_s", func() float64 {
				return f.measureIngest(t, received, func(*member) []*epitaphv1.Event { return crossings })
			})
			note("aggregator_flooded_rss_mib", peakMiB(t))
			note("panic_in_a_storm_s", measurePanicInAStorm(t))
			if connected := lab.Metric(t, metricsAddress, "epitaph_agents_connected"); connected < float64(size) {
				t.Errorf("only %v agents are still connected", connected)
			}
		})
	}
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
	written := answers(t, `lane="pods",method="patch"`)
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
	written = answers(t, `lane="pods",method="patch"`) - written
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
		line := fmt.Appendf(nil, "6,81734,912734011234,-;eth0: renamed from tmp3f2a1, entered forwarding state after link became ready\n epitaph=%s\n", m.secret)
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
