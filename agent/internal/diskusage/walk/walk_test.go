package walk

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/wire"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestLinksCountOnceAndLeadNowhere(t *testing.T) {
	dir := t.TempDir()
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/big", make([]byte, 8<<20), 0o600), os.WriteFile(dir+"/file", make([]byte, 1<<20), 0o600),
		os.Link(dir+"/file", dir+"/twin"), os.Symlink(outside, dir+"/out"), os.Symlink(".", dir+"/loop"), unix.Mkfifo(dir+"/fifo", 0o600),
		os.WriteFile(dir+"/sparse", nil, 0o600), os.Truncate(dir+"/sparse", 1<<30))
	sum, err := Measure(t.Context(), NewLimiter(1e6), dir)
	if err != nil || sum.Inodes != 6 || sum.Bytes >= 2<<20 {
		t.Errorf("got %+v, %v", sum, err)
	}
	if _, err := Measure(t.Context(), NewLimiter(1e6), dir+"/out"); err == nil {
		t.Error("a symlink passed for a folder")
	}
}

func TestAFolderSwappedForASymlinkIsNotEntered(t *testing.T) {
	dir := t.TempDir()
	outside := t.TempDir()
	must(t, os.Mkdir(dir+"/bait", 0o700), os.WriteFile(outside+"/secret", nil, 0o600))
	top, err := Open(dir)
	must(t, err)
	defer top.Close()
	must(t, Tree(t.Context(), NewLimiter(1e6), top, func(e *Entry) {
		if e.Path() == "bait" {
			must(t, os.Remove(dir+"/bait"), os.Symlink(outside, dir+"/bait"))
		} else if e.Depth > 0 {
			t.Errorf("the walk reached %s", e.Path())
		}
	}))
}

func TestATreeTenThousandFoldersDeep(t *testing.T) {
	const depth = 10_000
	dir := t.TempDir()
	at, err := Open(dir)
	must(t, err)
	for range depth {
		must(t, unix.Mkdirat(int(at.Fd()), "d", 0o700))
		next, err := openAt(int(at.Fd()), "d")
		must(t, err, at.Close())
		at = next
	}
	must(t, unix.Mkfifoat(int(at.Fd()), "bottom", 0o600), at.Close())
	t.Cleanup(func() { // os.RemoveAll needs a descriptor for each level
		for os.Rename(dir+"/d/d", dir+"/next") == nil {
			must(t, os.Remove(dir+"/d"), os.Rename(dir+"/next", dir+"/d"))
		}
	})
	top, err := Open(dir)
	must(t, err)
	defer top.Close()
	var visits int
	var last string
	must(t, Tree(t.Context(), NewLimiter(1e6), top, func(e *Entry) {
		visits++
		last = e.Path()
	}))
	if visits != depth+2 || !strings.HasSuffix(last, "d/d/bottom") || len(last) > wire.MaxFileNameBytes {
		t.Errorf("made %d visits, the last to %q", visits, last)
	}
}

func TestAWalkThatIsEndedSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Measure(ctx, NewLimiter(1), t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
