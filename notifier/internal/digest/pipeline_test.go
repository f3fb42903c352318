package digest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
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
	pace Pace
	stop func()

	mu sync.Mutex
	// events are all recorded. The stream has those from first on, under this epoch's cursors.
	events       []*epitaphv1.Event
	first, epoch int
	stored       []byte
	frozenStore  bool
	answer       func(notice.Message) error
	got          []notice.Message
}

func play(t *testing.T, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, pace: Pace{Wait: 30 * time.Second, Reminder: time.Hour}}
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
	gauge := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gauge"})
	p := &Pipeline{
		Pace: w.pace, Store: w, Watch: w.watch, Send: w.send, Log: slog.New(slog.DiscardHandler),
		Messages: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "messages"}, []string{"result"}), Waiting: gauge, Connected: gauge,
	}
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

func (w *world) Save(_ context.Context, state []byte) error {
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

func (w *world) send(_ context.Context, m notice.Message) (err error) {
	w.do(func() {
		if w.answer != nil {
			err = w.answer(m)
		}
		if err == nil {
			w.got = append(w.got, m)
		}
	})
	return err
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

func (w *world) die(job, pod string, changes ...func(*epitaphv1.PodVerdict)) {
	v := &epitaphv1.PodVerdict{ReasonCode: "Crashed", Reason: strings.Repeat("<", 1024), Ended: timestamppb.Now()}
	for _, change := range changes {
		change(v)
	}
	event := &epitaphv1.Event{
		Pod: &epitaphv1.PodRef{Uid: job + "/" + pod, Namespace: "batch", Name: pod}, Workload: &epitaphv1.Workload{Kind: "Job", Name: job},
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

var errDown = errors.New("down")

func TestAStormIsOneMessage(t *testing.T) {
	play(t, func(w *world) {
		w.die("other", "only")
		for i := range 3000 {
			w.die("export", fmt.Sprint(i))
			time.Sleep(30 * time.Millisecond)
		}
		w.demand(3*time.Hour, "other:1/1 export:3000/3000")
	})
}

func TestACrashLoopGetsSpacedReminders(t *testing.T) {
	play(t, func(w *world) {
		for run := range 30 {
			w.die("loop", "pod", func(v *epitaphv1.PodVerdict) { v.Restart, v.Run = true, fmt.Sprint(run) })
			time.Sleep(5 * time.Minute)
		}
		w.demand(5*time.Hour, "loop:1/1 loop:12/13 loop:12/25 loop:5/30")
		w.die("loop", "later")
		w.demand(time.Minute, "loop:1/1 loop:12/13 loop:12/25 loop:5/30 loop:1/1")
	})
}

func TestWhatIsNoNewDeath(t *testing.T) {
	play(t, func(w *world) {
		w.die("done", "routine", func(v *epitaphv1.PodVerdict) { v.Routine = true })
		w.die("old", "from before the install", func(v *epitaphv1.PodVerdict) { v.Ended = timestamppb.New(time.Now().Add(-time.Hour)) })
		w.failOver()
		time.Sleep(5 * time.Second)
		w.die("export", "pod")
		w.die("export", "pod", func(v *epitaphv1.PodVerdict) { v.Reason = "In better words." })
		w.demand(time.Minute, "export:1/1")
		if w.got[0].Reason != "In better words." {
			t.Errorf("got %q", w.got[0].Reason)
		}
		w.failOver()
		w.demand(3*time.Hour, "export:1/1")
	})
}

func TestARestartLosesAndRepeatsNothing(t *testing.T) {
	for name, end := range map[string]func(*world){"a stop": func(w *world) { w.stop() }, "a kill": (*world).kill} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.die("told", "pod")
				w.demand(time.Minute, "told:1/1")
				w.die("waiting", "pod")
				time.Sleep(5 * time.Second)
				end(w)
				time.Sleep(2 * time.Hour)
				w.die("meanwhile", "pod")
				w.failOver()
				w.start()
				time.Sleep(3 * time.Hour)
				if len(w.got) != 3 || w.told() != 3 {
					w.demand(0, "one message for each")
				}
			})
		})
	}
}

func TestALongOutageLosesNothingAndStaysBounded(t *testing.T) {
	play(t, func(w *world) {
		w.do(func() { w.answer = func(notice.Message) error { return errDown } })
		for i := range 1000 { // ten times what the book holds
			w.die(fmt.Sprint(i), "pod")
		}
		time.Sleep(time.Hour)
		w.failOver()
		time.Sleep(time.Hour)
		w.do(func() { w.answer = nil })
		time.Sleep(time.Hour)
		if len(w.got) != 1000 || w.told() != 1000 {
			t.Errorf("got %d messages", len(w.got))
		}
	})
}

func TestARejectedMessageIsGivenUpOnlyIfOthersPass(t *testing.T) {
	play(t, func(w *world) {
		w.do(func() { w.answer = func(notice.Message) error { return ErrRejected } })
		w.die("good", "pod")
		w.die("poison", "pod")
		w.demand(time.Hour, "")
		tries := 0
		w.do(func() {
			w.answer = func(m notice.Message) error {
				if m.OwnerName == "good" {
					return nil
				}
				tries++
				return ErrRejected
			}
		})
		w.demand(time.Hour, "good:1/1")
		if tries == 0 || tries > 3 {
			t.Errorf("it tried %d times more", tries)
		}
	})
}

func TestAnAlertIsRepeatedWhileItsTopicIsOpen(t *testing.T) {
	play(t, func(w *world) {
		w.stop()
		w.pace = Pace{Wait: time.Second, Reminder: 3 * time.Minute, Repeat: time.Minute}
		w.start()
		w.die("export", "first")
		time.Sleep(30 * time.Second)
		w.die("export", "second")
		w.demand(time.Hour, "export:1/1 export:1/2 export:0/2 export:0/2")
	})
}

func TestEveryDeathIsToldOnceWhateverFails(t *testing.T) {
	for seed := range uint64(50) {
		play(t, func(w *world) {
			random := rand.New(rand.NewPCG(seed, 0))
			deaths := 0
			for range 40 {
				switch random.IntN(8) {
				case 0:
					w.kill()
					w.start()
				case 1:
					w.failOver()
				case 2:
					w.do(func() { w.answer = func(notice.Message) error { return errDown } })
				case 3:
					w.do(func() { w.answer = nil })
				default:
					deaths++
					w.die(fmt.Sprint(random.IntN(4)), fmt.Sprint(deaths))
				}
				time.Sleep(time.Duration(random.IntN(40)) * time.Second)
			}
			w.do(func() { w.answer = nil })
			time.Sleep(70 * time.Minute)
			if got := w.told(); got != deaths {
				t.Errorf("seed %d: told of %d deaths, of %d", seed, got, deaths)
			}
		})
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(`{"began": "2026-01-01T00:00:00Z", "seen": {"young": "AAAA"}, "topics": [null, {"message": {"count": 1, "new": 1}, "bytes": 9}]}`)
	f.Add(`{"topics": 1`)
	f.Fuzz(func(t *testing.T, stored string) {
		b, err := decode([]byte(stored))
		if err != nil {
			return
		}
		b.add(notice.Notice{ID: "new"}, time.Now())
		b.due(Pace{}, time.Now())
		b.close(Pace{}, time.Now())
		if _, err := decode(b.encode()); err != nil {
			t.Error(err)
		}
	})
}
