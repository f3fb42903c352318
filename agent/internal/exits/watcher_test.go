//go:build !guest

package exits

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

var errNoMemory = errors.New("cannot allocate memory")

// fakeKernel runs a Watcher on fake programs.
type fakeKernel struct {
	Watcher
	board   sources.Board
	dog     *watchdog.Watchdog
	readErr chan error
	woken   chan struct{}

	mu                           sync.Mutex
	loadErr, scopeErr, parentErr error
	lost                         uint64
	loads, closes, fallbacks     int
	losses                       []uint64
}

func newFakeKernel(t *testing.T) *fakeKernel {
	tree := cgroups.Tree{Pods: t.TempDir()}
	if err := errors.Join(os.Mkdir(tree.Pods+"/burstable", 0o700), os.Mkdir(tree.Pods+"/besteffort", 0o700)); err != nil {
		t.Fatal(err)
	}
	k := &fakeKernel{readErr: make(chan error), woken: make(chan struct{}, 1)}
	k.Source = k.board.Add("exits")
	k.FindTree = func() (cgroups.Tree, error) { return tree, nil }
	k.Emit = func(e *epitaphv1.Event) { k.locked(func() { k.losses = append(k.losses, e.GetLoss().GetCount()) }) }
	k.load = func() (_ programs, err error) {
		k.locked(func() { k.loads, err = k.loads+1, k.loadErr })
		return k, err
	}
	k.Fallback = func(ctx context.Context) error {
		k.locked(func() { k.fallbacks++ })
		defer k.board.Add("oom").Remove()
		<-ctx.Done()
		return nil
	}
	return k
}

func (k *fakeKernel) start(t *testing.T) {
	dog, ctx := watchdog.New(t.Context())
	k.dog = dog
	var running sync.WaitGroup
	running.Go(func() {
		if err := k.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

func (k *fakeKernel) locked(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

func (k *fakeKernel) TraceOOMScope() (err error) {
	k.locked(func() { err = k.scopeErr })
	return err
}

func (k *fakeKernel) SetPodParents([3]uint64) (err error) {
	k.locked(func() { err = k.parentErr })
	return err
}

func (k *fakeKernel) Lost() (lost uint64, _ error) {
	k.locked(func() { lost = k.lost })
	return lost, nil
}

func (k *fakeKernel) Close() error {
	k.locked(func() { k.closes, k.lost = k.closes+1, 0 })
	return nil
}

func (k *fakeKernel) Wake() { k.woken <- struct{}{} }

func (k *fakeKernel) Next(deadline time.Time) (_ bpf.Exit, _ bool, err error) {
	select {
	case err = <-k.readErr:
	case <-k.woken:
	case <-time.After(time.Until(deadline)):
	}
	return bpf.Exit{}, false, err
}

// after lets virtual time pass, and compares the state. "oom" is whether the fallback's source is on the board.
func (k *fakeKernel) after(t *testing.T, wait time.Duration, want string) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	all := k.board.All()
	_, oom := all["oom"]
	k.locked(func() {
		got := fmt.Sprintf("%s loads=%d closes=%d fallbacks=%d oom=%t", all["exits"].State, k.loads, k.closes, k.fallbacks, oom)
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
	if err := k.dog.Check(); err != nil {
		t.Fatal(err)
	}
}

func TestAFailedLoadIsRetriedWhileTheFallbackRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.loadErr = errNoMemory
		k.start(t)
		k.after(t, 0, "degraded loads=1 closes=0 fallbacks=1 oom=true")
		k.after(t, time.Hour, "degraded loads=11 closes=0 fallbacks=1 oom=true")
		k.locked(func() { k.loadErr, k.parentErr = nil, errNoMemory })
		k.after(t, 10*time.Minute, "degraded loads=12 closes=0 fallbacks=1 oom=true")
		k.locked(func() { k.parentErr = nil })
		k.after(t, time.Hour, "ok loads=12 closes=0 fallbacks=1 oom=false")
	})
}

func TestAFailedReadReloadsAndCountsLossesAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.lost = 5
		k.start(t)
		k.after(t, 0, "ok loads=1 closes=0 fallbacks=0 oom=false")
		k.locked(func() { k.lost = 8 })
		k.readErr <- errors.New("read exits: bad file descriptor")
		k.after(t, 0, "degraded loads=1 closes=1 fallbacks=1 oom=true")
		k.locked(func() { k.lost = 2 })
		k.after(t, time.Minute, "ok loads=2 closes=1 fallbacks=1 oom=false")
		if want := []uint64{5, 3, 2}; !slices.Equal(k.losses, want) {
			t.Errorf("got the losses %v, want %v", k.losses, want)
		}
		k.readErr <- errors.New("read exits: bad file descriptor")
		k.after(t, 0, "degraded loads=2 closes=2 fallbacks=2 oom=true")
	})
}

func TestTheOOMScopeProbesAreRetriedWithoutAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.scopeErr = errNoMemory
		k.start(t)
		k.after(t, 0, "degraded loads=1 closes=0 fallbacks=0 oom=false")
		k.locked(func() { k.scopeErr = nil })
		k.after(t, time.Minute, "ok loads=1 closes=0 fallbacks=0 oom=false")
	})
}

func TestNoRetryWhereUnsupportedOrSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unsupported := newFakeKernel(t)
		unsupported.loadErr = bpf.ErrLockdown
		unsupported.start(t)
		unsupported.after(t, 24*time.Hour, "unsupported loads=1 closes=0 fallbacks=1 oom=true")

		off := newFakeKernel(t)
		off.NoEBPF = true
		off.start(t)
		off.after(t, 24*time.Hour, "unsupported loads=0 closes=0 fallbacks=1 oom=true")
	})
}

func TestAHungLookupFailsTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.FindTree = func() (cgroups.Tree, error) {
			<-t.Context().Done()
			return cgroups.Tree{}, t.Context().Err()
		}
		k.start(t)
		time.Sleep(2 * watchdog.Grace)
		if err := k.dog.Check(); err == nil || !strings.Contains(err.Error(), `"exits"`) {
			t.Errorf("got %v", err)
		}
	})
}
