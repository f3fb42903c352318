package digest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/notifier/internal/notice"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// world is an aggregator, a ConfigMap and a receiver around one pipeline.
type world struct {
	*testing.T
	pace    Pace
	stop    func()
	metrics *prometheus.Registry

	mu sync.Mutex
	// events are all recorded. The stream has those from first on, under this epoch's cursors.
	events       []*epitaphv1.Event
	first, epoch int
	stored       []byte
	frozenStore  bool
	slowStore    bool
	// delays has how long each replica takes over a request.
	delays []time.Duration
	// A request fails if answer fails for any of its messages.
	answer   func(notice.Message) error
	got      []delivery
	requests []time.Time
}

type delivery struct {
	notice.Message
	replica int
	at      time.Time
}

// hung is longer than any request waits.
const hung = time.Hour

// These are as in the package receivers.
var (
	alertmanager = Needs{Repeat: time.Minute, Batch: 64}
	slack        = Needs{Gap: time.Second, Storm: 20}
	webhook      = Needs{}
)

func play(t *testing.T, story func(*world)) { playWith(t, webhook, []time.Duration{0}, story) }

// playWithEach has each kind of receiver take that long over a request.
func playWithEach(t *testing.T, delay time.Duration, story func(*world)) {
	for name, needs := range map[string]Needs{"alertmanager": alertmanager, "slack": slack, "webhook": webhook} {
		t.Run(name, func(t *testing.T) { playWith(t, needs, []time.Duration{delay}, story) })
	}
}

func playWith(t *testing.T, needs Needs, delays []time.Duration, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, pace: Pace{Wait: 30 * time.Second, Reminder: time.Hour, Needs: needs}, delays: delays}
		w.start()
		defer func() { w.stop() }()
		story(w)
	})
}

func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) start() {
	ctx, cancel := context.WithCancel(w.Context())
	w.metrics = prometheus.NewRegistry()
	p := &Pipeline{Pace: w.pace, Store: w, Watch: w.watch, Receiver: w, Log: slog.New(slog.DiscardHandler), Metrics: NewMetrics(w.metrics)}
	ended := make(chan error)
	go func() { ended <- p.Run(ctx) }()
	w.stop = func() {
		cancel()
		if err := <-ended; err != nil {
			w.Error(err)
		}
	}
	synctest.Wait()
}

// kill leaves the process no time to store anything.
func (w *world) kill() {
	synctest.Wait()
	w.do(func() { w.frozenStore = true })
	w.stop()
	w.do(func() { w.frozenStore = false })
}

func (w *world) failOver() { w.do(func() { w.first, w.epoch = len(w.events), w.epoch+1 }) }

func (w *world) Load(context.Context) (stored []byte, _ error) {
	w.do(func() { stored = w.stored })
	return stored, nil
}

func (w *world) Save(ctx context.Context, state []byte) error {
	slow := false
	w.do(func() { slow = w.slowStore })
	if slow {
		<-ctx.Done()
		return ctx.Err()
	}
	if len(state) > 1<<20 {
		w.Errorf("a ConfigMap has no room for %d bytes", len(state))
	}
	w.do(func() {
		if !w.frozenStore {
			w.stored = state
		}
	})
	return nil
}

func (w *world) Wants(n notice.Notice) bool { return !n.IgnoredByJob }

func (w *world) Replicas() (count int) {
	w.do(func() { count = len(w.delays) })
	return count
}

func (w *world) Send(ctx context.Context, replica int, batch []notice.Message) (err error) {
	delay := hung
	w.do(func() {
		w.requests = append(w.requests, time.Now())
		if replica < len(w.delays) {
			delay = w.delays[replica]
		}
	})
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		return ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range batch {
		if w.answer == nil {
			break
		}
		if err := w.answer(m); err != nil {
			return err
		}
	}
	for _, m := range batch {
		w.got = append(w.got, delivery{m, replica, time.Now()})
	}
	return nil
}

func (w *world) answerWith(answer func(notice.Message) error) { w.do(func() { w.answer = answer }) }

// failing answers with err for one namespace, and takes the others' messages.
func failing(namespace string, err error) func(notice.Message) error {
	return func(m notice.Message) error {
		if m.Namespace == namespace {
			return err
		}
		return nil
	}
}

// metric adds up the series that have all of these label values.
func (w *world) metric(name string, values ...string) (sum int) {
	families, err := w.metrics.Gather()
	if err != nil {
		w.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			missing := slices.Clone(values)
			for _, label := range series.GetLabel() {
				missing = slices.DeleteFunc(missing, func(value string) bool { return value == label.GetValue() })
			}
			if family.GetName() == "epitaph_notifier_"+name && len(missing) == 0 {
				sum += int(series.GetCounter().GetValue() + series.GetGauge().GetValue())
			}
		}
	}
	return sum
}

// watch answers as docs/api.md says. After a gap it replays every record, which is the most that the aggregator may.
func (w *world) watch(ctx context.Context, request *epitaphv1.WatchRequest, take func(*epitaphv1.WatchResponse)) error {
	epoch, next := -1, 0
	if before, after, ok := strings.Cut(request.GetCursor(), "."); ok {
		epoch, _ = strconv.Atoi(before)
		next, _ = strconv.Atoi(after)
	}
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		var responses []*epitaphv1.WatchResponse
		w.do(func() {
			if epoch != w.epoch || next < w.first {
				for _, event := range slices.Backward(w.events) {
					responses = append(responses, &epitaphv1.WatchResponse{Event: event, Replayed: true})
				}
				epoch, next = w.epoch, w.first
				responses = append(responses, &epitaphv1.WatchResponse{Cursor: fmt.Sprint(epoch, ".", next)})
			}
			for ; next < len(w.events); next++ {
				responses = append(responses, &epitaphv1.WatchResponse{Event: w.events[next], Cursor: fmt.Sprint(epoch, ".", next+1)})
			}
		})
		for _, response := range responses {
			take(response)
		}
	}
	return ctx.Err()
}

// die has the longest sentence there can be, in the characters that take the most room in JSON.
func (w *world) die(job, pod string, changes ...func(*epitaphv1.PodVerdict)) {
	w.dieIn("batch", job, pod, changes...)
}

func usualLength(v *epitaphv1.PodVerdict) { v.Reason = strings.Repeat("word ", 120) }

// storm has one death for each of that many owners.
func (w *world) storm(namespace string, owners int) {
	for i := range owners {
		w.dieIn(namespace, fmt.Sprint("job-", i), "pod", usualLength)
	}
}

func (w *world) dieIn(namespace, job, pod string, changes ...func(*epitaphv1.PodVerdict)) {
	v := &epitaphv1.PodVerdict{ReasonCode: "Crashed", Reason: strings.Repeat("<", 1024), Ended: timestamppb.Now()}
	for _, change := range changes {
		change(v)
	}
	event := &epitaphv1.Event{
		Pod: &epitaphv1.PodRef{Uid: job + "/" + pod, Namespace: namespace, Name: pod}, Workload: &epitaphv1.Workload{Kind: "Job", Name: job},
		Kind: &epitaphv1.Event_PodVerdict{PodVerdict: v},
	}
	w.do(func() { w.events = append(w.events, event) })
}

// demand lets time pass, and then compares the messages so far, as OWNER:NEW/COUNT.
func (w *world) demand(after time.Duration, want string) {
	w.Helper()
	time.Sleep(after)
	var got []string
	w.do(func() {
		for _, m := range w.got {
			got = append(got, fmt.Sprintf("%s:%d/%d", m.OwnerName, m.New, m.Count))
		}
	})
	if strings.Join(got, " ") != want {
		w.Errorf("got %v, want %s", got, want)
	}
}

func (w *world) told() (deaths int) {
	w.do(func() {
		for _, m := range w.got {
			deaths += m.New
		}
	})
	return deaths
}

// of returns the messages that an owner has had, or with an empty owner, a namespace.
func (w *world) of(namespace, owner string) (got []delivery) {
	w.do(func() {
		for _, d := range w.got {
			if d.Namespace == namespace && (owner == "" || d.OwnerName == owner) {
				got = append(got, d)
			}
		}
	})
	return got
}

func newsIn(got []delivery) (deaths int) {
	for _, d := range got {
		deaths += d.New
	}
	return deaths
}

// demandPrompt has a new owner's pod die, and wants its message within that time, of which 30 s are the group's wait.
func (w *world) demandPrompt(namespace, owner string, within time.Duration) {
	w.Helper()
	w.dieIn(namespace, owner, "pod", usualLength)
	time.Sleep(within)
	if len(w.of(namespace, owner)) == 0 {
		w.Errorf("%s/%s has had no message after %s", namespace, owner, within)
	}
}

// demandRepeats wants an alert to have been posted to a replica at least that often, up to now.
func (w *world) demandRepeats(namespace, owner string, replica int, every time.Duration) {
	w.Helper()
	var times []time.Time
	for _, d := range w.of(namespace, owner) {
		if d.replica == replica {
			times = append(times, d.at)
		}
	}
	times = append(times, time.Now())
	longest := time.Duration(0)
	for i := range len(times) - 1 {
		longest = max(longest, times[i+1].Sub(times[i]))
	}
	if len(times) == 1 || longest > every {
		w.Errorf("replica %d got %s/%s %d times, up to %s apart", replica, namespace, owner, len(times)-1, longest)
	}
}

var errDown = errors.New("down")
