//go:build !guest

package diskusage

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/watchdog"
)

var errNoMemory = errors.New("cannot allocate memory")

// fakeKernel runs a Ledger on fake programs, for a node with one folder and no processes.
type fakeKernel struct {
	Ledger
	board sources.Board
	dog   *watchdog.Watchdog

	mu                         sync.Mutex
	loadErr, watchErr, takeErr error
	loads, closes              int
	changes                    map[uint32]bpf.Changes
}

func newFakeKernel(t *testing.T) *fakeKernel {
	k := &fakeKernel{}
	k.Root = host.Root(t.TempDir())
	must(t, unix.Mkdir(string(k.Root)+"/work", 0o700))
	k.Folders = func() []Folder { return []Folder{{Path: "/work"}} }
	k.Limiter = walk.NewLimiter(walk.DefaultRate)
	k.Source = k.board.Add("disk")
	k.load = func() (_ programs, err error) {
		k.locked(func() { k.loads, err = k.loads+1, k.loadErr })
		return k, err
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

func (k *fakeKernel) Watch(bpf.Location, *unix.Statfs_t, uint32) (err error) {
	k.locked(func() { err = k.watchErr })
	return err
}

func (k *fakeKernel) Unwatch(bpf.Location, uint32) {}

func (k *fakeKernel) Take() (changes map[uint32]bpf.Changes, err error) {
	k.locked(func() {
		err, k.takeErr = k.takeErr, nil
		changes, k.changes = k.changes, nil
	})
	return changes, err
}

func (k *fakeKernel) Close() error {
	k.locked(func() { k.closes++ })
	return nil
}

// after lets virtual time pass, and compares the source's state, the folder's method and its count of inodes.
func (k *fakeKernel) after(t *testing.T, wait time.Duration, want string) {
	t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	folder := k.Report().Folders[0]
	k.locked(func() {
		got := fmt.Sprintf("%s %s inodes=%d loads=%d closes=%d",
			k.board.All()["disk"].State, folder.Method, folder.Inodes, k.loads, k.closes)
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
	must(t, k.dog.Check())
}

func TestAFailedLoadIsRetriedWhileFoldersAreWalked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.loadErr = errNoMemory
		k.start(t)
		k.after(t, time.Second, "degraded walk inodes=1 loads=1 closes=0")
		must(t, write(string(k.Root)+"/work/file", 1))
		k.after(t, 2*time.Minute, "degraded walk inodes=2 loads=4 closes=0")
		k.locked(func() { k.loadErr = nil })
		k.after(t, 2*time.Minute, "ok ebpf inodes=2 loads=5 closes=0")
	})
}

func TestAFailedReadReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.start(t)
		k.after(t, time.Second, "ok ebpf inodes=1 loads=1 closes=0")
		k.locked(func() { k.takeErr = errNoMemory })
		k.after(t, time.Second, "degraded walk inodes=1 loads=1 closes=1")
		must(t, write(string(k.Root)+"/work/file", 1))
		k.after(t, time.Minute, "ok ebpf inodes=2 loads=2 closes=1")
	})
}

func TestAFailedDriverDegradesTheSourceUntilItAttaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.watchErr = fmt.Errorf("%w: %w", bpf.ErrDriver, errNoMemory)
		k.start(t)
		k.after(t, 2*time.Second, "degraded walk inodes=1 loads=1 closes=0")
		k.locked(func() { k.watchErr = nil })
		k.after(t, time.Minute, "ok ebpf inodes=1 loads=1 closes=0")
	})
}

func TestNoRetryWhereUnsupportedOrSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unsupported := newFakeKernel(t)
		unsupported.loadErr = bpf.ErrLockdown
		unsupported.start(t)
		off := newFakeKernel(t)
		off.NoEBPF = true
		off.start(t)
		unsupported.after(t, 30*time.Minute, "unsupported walk inodes=1 loads=1 closes=0")
		off.after(t, 0, "unsupported walk inodes=1 loads=0 closes=0")
	})
}

func TestAFolderIsAuditedSoonerWhileAuditsFindDrift(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.start(t)
		k.after(t, time.Second, "ok ebpf inodes=1 loads=1 closes=0")
		must(t, write(string(k.Root)+"/work/unmarked", 1))
		k.after(t, 29*time.Minute, "ok ebpf inodes=1 loads=1 closes=0")
		k.after(t, 2*time.Minute, "ok ebpf inodes=2 loads=1 closes=0")
		must(t, write(string(k.Root)+"/work/another", 1))
		k.after(t, 10*time.Minute, "ok ebpf inodes=3 loads=1 closes=0")
		k.after(t, 30*time.Minute, "ok ebpf inodes=3 loads=1 closes=0")
		if audits := k.Report().Audits; audits.Count != 3 || audits.Drift.Inodes != 2 {
			t.Errorf("got %+v; want two audits with drift, and one without", audits)
		}
	})
}

func TestASettledLedgerStillFollowsMarksAndNewFolders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		folders := k.Folders()
		k.Folders = func() (listed []Folder) {
			k.locked(func() { listed = folders })
			return listed
		}
		k.start(t)
		k.after(t, 62*time.Second, "ok ebpf inodes=1 loads=1 closes=0")
		k.locked(func() { k.changes = map[uint32]bpf.Changes{1: {NeedsRescan: true}} })
		must(t, write(string(k.Root)+"/work/file", 1))
		k.after(t, time.Second, "ok ebpf inodes=2 loads=1 closes=0")

		time.Sleep(time.Minute)
		must(t, unix.Mkdir(string(k.Root)+"/new", 0o700))
		k.locked(func() { folders = []Folder{{Path: "/new"}} })
		k.after(t, 2*time.Second, "ok ebpf inodes=1 loads=1 closes=0")
	})
}

func TestAPacedWalkIsNotStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		must(t, write(string(k.Root)+"/work/file", 1))
		k.Limiter.SetLimit(1.0 / 3600)
		k.Limiter.ReserveN(time.Now(), k.Limiter.Burst())
		k.start(t)
		k.after(t, 2*watchdog.Grace, "ok walk inodes=1 loads=1 closes=0")
		if !k.Report().Folders[0].Counting {
			t.Error("the walk has ended, so the test shows nothing")
		}
	})
}

func TestAHungRoundFailsTheWatchdog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := newFakeKernel(t)
		k.Changed = func() { <-t.Context().Done() }
		k.start(t)
		time.Sleep(2 * watchdog.Grace)
		if err := k.dog.Check(); err == nil || !strings.Contains(err.Error(), `"disk"`) {
			t.Errorf("got %v", err)
		}
	})
}
