//go:build guest

package diskusage

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/internal/sources"
)

func TestMain(m *testing.M) { guest.Main(m) }

// onEachFilesystem runs a test in a folder on a fresh ext4, and on a fresh XFS.
func onEachFilesystem(t *testing.T, test func(t *testing.T, dir string)) {
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			dir := guest.Filesystem(t, kind, "400M") + "/work"
			must(t, os.Mkdir(dir, 0o700))
			test(t, dir)
		})
	}
}

// deletedOpen compares with the files that the test has open.
func deletedOpen(files ...*os.File) func(Usage) error {
	return func(got Usage) error {
		var want walk.Sum
		seen := map[uint64]bool{}
		for _, file := range files {
			var stat syscall.Stat_t
			if err := syscall.Fstat(int(file.Fd()), &stat); err == nil && stat.Nlink == 0 && !seen[stat.Ino] {
				seen[stat.Ino] = true
				want = want.Plus(walk.Sum{Bytes: stat.Blocks * 512, Inodes: 1})
			}
		}
		if got.DeletedOpen != want {
			return fmt.Errorf("got %+v, want %+v in deleted files", got, want)
		}
		return nil
	}
}

func heldByThisProcess(name string) func(Usage) error {
	return func(got Usage) error {
		for _, file := range got.Files {
			if file.Name == name && file.Deleted && file.Holder != nil && int(file.Holder.PID) == os.Getpid() && file.Holder.Name != "" {
				return nil
			}
		}
		return fmt.Errorf("got %+v, want %s with its holder", got.Files, name)
	}
}

// writeAndDelete returns a file that has lost its name.
func writeAndDelete(t *testing.T, path string, size int) *os.File {
	t.Helper()
	must(t, write(path, size))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err, os.Remove(path))
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestDeletedFilesAndTheirHolders(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, dir string) {
		early := writeAndDelete(t, dir+"/early", 1<<20)
		f := start(t, true, Folder{Path: dir})
		f.await(t, equalsStat(MethodEBPF), deletedOpen(early), heldByThisProcess("early"))
		late := writeAndDelete(t, dir+"/late", 2<<20)
		_, err := late.Write(make([]byte, 1<<20))
		must(t, err)
		f.await(t, equalsStat(MethodEBPF), deletedOpen(early, late), heldByThisProcess("late"))
		must(t, early.Close(), late.Close())
		f.await(t, deletedOpen(), func(u Usage) error {
			if len(u.Files) > 0 {
				return fmt.Errorf("closed files remain: %+v", u.Files)
			}
			return nil
		})
	})
}

// A write passes no probe if the file's timestamp is already that of the kernel's present tick.
func TestAWriteRightAfterANewTimestampIsCounted(t *testing.T) {
	stamps := map[string]func(*os.File) error{
		"extend": func(file *os.File) error { return file.Truncate(1 << 20) },
		"empty":  func(file *os.File) error { return file.Truncate(0) },
		"touch":  func(file *os.File) error { return unix.UtimesNanoAt(unix.AT_FDCWD, file.Name(), nil, 0) },
	}
	for name, stamp := range stamps {
		t.Run(name, func(t *testing.T) {
			onEachFilesystem(t, func(t *testing.T, dir string) {
				var files []*os.File
				for i := range 20 { // a tick may end between the two calls
					file, err := os.Create(fmt.Sprint(dir, "/", i))
					must(t, err)
					defer file.Close()
					files = append(files, file)
				}
				f := start(t, true, Folder{Path: dir})
				f.await(t, equalsStat(MethodEBPF))
				data := make([]byte, 64<<10)
				for _, file := range files {
					must(t, stamp(file))
					_, err := file.Write(data)
					must(t, err)
				}
				f.await(t, equalsStat(MethodEBPF))
				if f.fellBack.Load() || f.Report().Audits.Count > 0 {
					t.Error("a walk helped")
				}
			})
		})
	}
}

func TestWhatMarksCannotFollowIsWalked(t *testing.T) {
	dir := t.TempDir()
	other := t.TempDir()
	f := start(t, true, Folder{Path: dir}, Folder{Path: other})
	f.await(t, equalsStat(MethodEBPF))
	f.fellBack.Store(false)
	guest.Sh(t, "mkdir %[2]s/tree; head -c 5M /dev/zero > %[2]s/tree/f; mv %[2]s/tree %[1]s", dir, other)
	f.await(t, equalsStat(MethodEBPF))
	if !f.fellBack.Load() {
		t.Error("a tree crossed the border without a walk")
	}

	f = start(t, true, Folder{Path: dir})
	deep := dir + strings.Repeat("/d", 200)
	f.await(t, equalsStat(MethodEBPF))
	must(t, os.MkdirAll(deep, 0o700), write(deep+"/file", 5<<20))
	f.await(t, equalsStat(MethodWalk))
}

func TestAFullMapFallsBackToAWalk(t *testing.T) {
	dir := t.TempDir()
	f := start(t, true, Folder{Path: dir})
	f.await(t, equalsStat(MethodEBPF))
	// While the ledger waits, more files change than the kernel has room to mark.
	f.paused.Lock()
	for i := range 9000 {
		must(t, unix.Mkfifo(fmt.Sprint(dir, "/", i), 0o600))
	}
	f.paused.Unlock()
	f.await(t, equalsStat(MethodEBPF))
	if !f.fellBack.Load() {
		t.Error("the marks did not overflow")
	}
}

func TestAnAuditCorrectsDrift(t *testing.T) {
	dir := t.TempDir()
	must(t, write(dir+"/file", 1<<20))
	f := start(t, true, Folder{Path: dir})
	before := f.await(t, equalsStat(MethodEBPF))
	// No probe sees a mount hide a file.
	guest.Sh(t, "mount --bind /dev/null %s/file", dir)
	t.Cleanup(func() { guest.Sh(t, "umount %s/file", dir) })
	f.auditNow.Store(true)
	f.await(t, func(u Usage) error {
		if audits := f.Report().Audits; u.Bytes != before.Bytes-1<<20 || audits.Count != 1 || audits.Drift.Bytes != 1<<20 || audits.Drift.Inodes != 1 {
			return fmt.Errorf("got %+v after %+v", u, audits)
		}
		return nil
	})
}

func TestOtherFilesystemsAreWalked(t *testing.T) {
	dir := t.TempDir()
	guest.Sh(t, "mount -t tmpfs none %s", dir)
	t.Cleanup(func() { guest.Sh(t, "umount %s", dir) })
	f := start(t, true, Folder{Path: dir})
	f.await(t, equalsStat(MethodWalk))
	must(t, write(dir+"/file", 5<<20))
	held := writeAndDelete(t, dir+"/held", 5<<20)
	f.await(t, equalsStat(MethodWalk), deletedOpen(held), heldByThisProcess("held"))
}

func TestWithoutBTF(t *testing.T) {
	guest.HideBTF(t)
	dir := t.TempDir()
	must(t, write(dir+"/file", 1<<20))
	f := start(t, true, Folder{Path: dir})
	f.await(t, equalsStat(MethodWalk))
	if status := f.board.All()["disk"]; status.State != sources.Unsupported || !strings.Contains(status.Detail, "BTF") {
		t.Errorf("the source is %+v", status)
	}
}
