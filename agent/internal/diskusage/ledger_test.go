package diskusage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/internal/sources"
)

type fixture struct {
	*Ledger
	board sources.Board
	// fellBack says that the first folder was walked after eBPF had kept it.
	kept, fellBack atomic.Bool
	paused         sync.Mutex
}

func start(t *testing.T, withEBPF bool, folders ...Folder) *fixture {
	f := &fixture{}
	f.Ledger = &Ledger{Root: "/", Folders: func() []Folder { return folders }, Limiter: walk.NewLimiter(100_000), Source: f.board.Add("disk"), NoEBPF: !withEBPF}
	f.Changed = func() {
		f.paused.Lock()
		defer f.paused.Unlock()
		if all := f.Report().Folders; len(all) > 0 && f.kept.Swap(all[0].Method == MethodEBPF) && all[0].Method != MethodEBPF {
			f.fellBack.Store(true)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	return f
}

// await waits until every folder's usage satisfies each want, and returns the first folder's.
func (f *fixture) await(t *testing.T, wants ...func(Usage) error) Usage {
	t.Helper()
	usage, err := f.awaitWithin(6*time.Minute, wants...)
	must(t, err)
	return usage
}

func (f *fixture) awaitWithin(limit time.Duration, wants ...func(Usage) error) (_ Usage, err error) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(tickInterval) {
		folders := f.Report().Folders
		err = nil
		if len(folders) < len(f.Folders()) {
			err = errors.New("a folder was never measured")
		}
		for _, usage := range folders {
			for _, want := range wants {
				err = errors.Join(err, want(usage))
			}
		}
		if err == nil {
			return folders[0], nil
		}
	}
	return Usage{}, err
}

// equalsStat compares with an independent walk.
func equalsStat(method string) func(Usage) error {
	return func(got Usage) error {
		var bytes int64
		seen := map[uint64]bool{}
		visit := func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == got.Staging {
				return err
			}
			if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
				seen[stat.Ino] = true
				bytes += stat.Blocks * 512
			}
			return nil
		}
		err := filepath.Walk(got.Path, visit)
		if got.Staging != "" {
			err = errors.Join(err, filepath.Walk(got.Staging, visit))
		}
		if err != nil || got.Bytes != bytes || got.Inodes != int64(len(seen)) || got.Method != method {
			return errors.Join(err, fmt.Errorf("got %+v; want %d bytes in %d inodes by %s", got, bytes, len(seen), method))
		}
		return nil
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(path string, size int) error { return os.WriteFile(path, make([]byte, size), 0o600) }

func TestAFolderThatAppearsLaterIsWalked(t *testing.T) {
	parent := t.TempDir()
	f := start(t, false, Folder{Path: parent + "/work"})
	must(t, os.MkdirAll(parent+"/new/sub", 0o700), write(parent+"/new/sub/caf\xe9\n", 1<<20),
		os.Link(parent+"/new/sub/caf\xe9\n", parent+"/new/sub/caf\xe9\t"))
	must(t, os.Rename(parent+"/new", parent+"/work"))
	got := f.await(t, equalsStat(MethodWalk))
	if len(got.Files) != 1 || got.Files[0].Name != `sub/caf\xe9\x0a` && got.Files[0].Name != `sub/caf\xe9\x09` || got.WhyWalked == "" {
		t.Errorf("got %+v", got)
	}
}

func TestAFolderBehindASymlinkIsFound(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/disk/work", 0o700), write(dir+"/disk/work/f", 1<<20), os.Symlink(dir+"/disk", dir+"/kubelet"))
	start(t, false, Folder{Path: dir + "/kubelet/work"}).await(t, equalsStat(MethodWalk))
}
