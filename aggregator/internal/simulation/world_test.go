package simulation

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"epitaph.dev/epitaph/aggregator/internal/app"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/remedy"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
)

const namespace = "epitaph-system"

var verbose = flag.Bool("log", false, "print the aggregators' and agents' own logs")

func TestMain(m *testing.M) {
	flag.Parse()
	debug.SetGCPercent(800) // a schedule holds a few MiB, and makes much garbage
	if !*verbose {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	klog.SetSlogLogger(slog.Default())
	utilruntime.ErrorHandlers = nil // one of them sleeps by the real clock
	os.Exit(m.Run())
}

// world is a cluster. The API server's lock guards all of it, and no method takes that lock unless it says so.
type world struct {
	t       *testing.T
	ctx     context.Context
	running sync.WaitGroup
	random  *rand.Rand
	began   time.Time
	// changed is closed when a fault begins or ends.
	changed chan struct{}

	api      *fakeapi.Server
	options  app.Options
	machines []*machine
	replicas []*replica
	traps    []*trap
	// policy, if set, is the cluster's admission control.
	policy func(*fakeapi.Request) error

	history
	trace      []string
	violations []string
}

func defaultOptions() app.Options {
	return app.Options{
		Namespace: namespace, AgentAccount: "epitaph-agent",
		PodRecordAge: time.Hour, NodeRecordAge: time.Hour, PodRecords: 1000, NodeRecords: 1000,
		Policy:      fencing.Policy{Mode: fencing.ModeDelete, DenialWait: 10 * time.Second},
		FreeRetries: 5,
		LastWords:   true,
		Budget:      fencing.BudgetLimits{Percent: 100, Max: 20, Window: time.Hour},
		Remedies:    remedy.Options{PerMinute: 20},
	}
}

// simulate runs a story in virtual time. A test that fails prints all that happened.
func simulate(t *testing.T, seed uint64, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		w := &world{
			t: t, ctx: ctx, random: rand.New(rand.NewPCG(seed, 0)), began: time.Now(), changed: make(chan struct{}),
			api: fakeapi.New(), options: defaultOptions(), history: newHistory(),
		}
		w.api.OnChange = w.checkWrite
		defer func() {
			stop()
			w.running.Wait()
			time.Sleep(time.Minute) // for what client-go and gRPC leave to their timers
			if len(w.violations) > 0 || t.Failed() {
				t.Errorf("%s\n\nWhat happened:\n%s", strings.Join(w.violations, "\n"), strings.Join(w.trace, "\n"))
			}
		}()
		story(w)
	})
}

// start makes the machines, each with a Job's pod and a StatefulSet's, and returns once all agents have their keys.
// It takes the lock.
func (w *world) start(machines, replicas int) {
	w.do(func() {
		w.api.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
		for i := range replicas {
			w.addReplica(i)
		}
		for i := range machines {
			m := w.addMachine(i)
			w.addJobPod(m)
			w.addStatefulPod(fmt.Sprint("db-", i), m)
		}
	})
	w.running.Go(func() {
		for sleep(w.ctx, time.Second) == nil {
			w.do(w.tick)
		}
	})
	w.await(func() error {
		for _, m := range w.machines {
			if m.keys == nil {
				return fmt.Errorf("%s has no keys", m.name)
			}
		}
		return nil
	})
}

// do takes the lock.
func (w *world) do(f func()) {
	w.api.Lock()
	defer w.api.Unlock()
	f()
}

// after does something later, with the lock.
func (w *world) after(d time.Duration, f func()) {
	w.running.Go(func() {
		if sleep(w.ctx, d) == nil {
			w.do(f)
		}
	})
}

// note traces something that the story does, and wakes whatever waits for a fault to end.
func (w *world) note(format string, args ...any) {
	w.tracef(format, args...)
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *world) tracef(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%8.3f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

// waitUntil blocks while a fault lasts. It takes the lock.
func (w *world) waitUntil(ctx context.Context, over func() bool) error {
	for {
		w.api.Lock()
		done, changed := over(), w.changed
		w.api.Unlock()
		if done {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
}

// await lets up to ten minutes pass, until a check returns nil. It takes the lock.
func (w *world) await(check func() error) {
	w.t.Helper()
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(time.Second) {
		synctest.Wait()
		var err error
		w.do(func() { err = check() })
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatal(err)
		}
	}
}

func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err()
}

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64((most-least)/time.Millisecond)+1))*time.Millisecond
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

func (w *world) pods() []*corev1.Pod { return fakeapi.List[*corev1.Pod](w.api, "pods") }

// pod relies on the tenants' pods having different names.
func (w *world) pod(name string) *corev1.Pod {
	for _, namespace := range []string{"default", hostile, "other"} {
		if pod := fakeapi.Get[*corev1.Pod](w.api, "pods", namespace, name); pod != nil {
			return pod
		}
	}
	return nil
}

func (w *world) nodeRecords() []*api.NodeEpitaph {
	return fakeapi.List[*api.NodeEpitaph](w.api, "nodeepitaphs")
}

func (w *world) podRecords(uid types.UID) []*api.PodEpitaph {
	all := fakeapi.List[*api.PodEpitaph](w.api, "podepitaphs")
	return slices.DeleteFunc(all, func(e *api.PodEpitaph) bool { return e.Record.PodUID != uid })
}

func (w *world) setPaused(paused bool) {
	pause := fakeapi.Get[*corev1.ConfigMap](w.api, "configmaps", namespace, api.PauseConfigMap)
	switch {
	case paused && pause == nil:
		w.api.Put("configmaps", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: api.PauseConfigMap}})
		w.pausedSince = time.Now()
		w.everPaused = true
	case !paused && pause != nil:
		w.api.Remove("configmaps", pause)
		w.pausedSince = time.Time{}
	}
	w.note("paused: %v", paused)
}
