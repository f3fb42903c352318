//go:build guest

// Package guest serves the tests that need a real kernel. They change cgroups, mounts and devices, so they run only in
// a guest of the lab, where e2e/kernel sends them.
package guest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"epitaph.dev/epitaph/agent/internal/host"
)

// Timeout is how long such a test waits for anything. It only ends a hang.
const Timeout = 6 * time.Minute

// Main is TestMain for such tests.
func Main(m *testing.M) {
	if _, err := os.Stat("/node-init"); err != nil {
		fmt.Fprintln(os.Stderr, "these tests run only in a guest of the lab; use: make test")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// Sh runs a shell command, and fails the test if it fails.
func Sh(t testing.TB, format string, args ...any) string {
	t.Helper()
	script := fmt.Sprintf(format, args...)
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Eventually repeats a check until it returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// HideBTF makes the kernel's BTF unreadable for the rest of the test.
func HideBTF(t testing.TB) {
	t.Helper()
	Sh(t, "mount -t tmpfs none /sys/kernel/btf")
	t.Cleanup(func() { Sh(t, "umount /sys/kernel/btf") })
}

// Filesystem mounts a fresh ext4 or XFS for the rest of the test.
func Filesystem(t testing.TB, kind, size string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	Sh(t, "modprobe -a loop %[2]s; truncate -s %[3]s %[1]s.img; mkfs.%[2]s -q %[1]s.img; mount -o loop %[1]s.img %[1]s; rm %[1]s.img",
		dir, kind, size)
	t.Cleanup(func() { Sh(t, "umount -l %s", dir) })
	return dir
}

// Seed is that of the property tests: EPITAPH_SEED, or 1.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("EPITAPH_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal("EPITAPH_SEED: ", err)
	}
	return seed
}

// Container returns the root of a node that is itself a container, as in kind, for the rest of the test.
func Container(t testing.TB) host.Root {
	t.Helper()
	root := t.TempDir()
	init := exec.CommandContext(t.Context(), "sh", "-c", "mkdir proc && mount -t proc none proc && exec sleep 100000")
	init.Dir = root
	init.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	if err := init.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = init.Wait() // the context has killed it
		Sh(t, "umount -l %s/proc", root)
	})
	Eventually(t, func() error { _, err := os.Stat(root + "/proc/1"); return err })
	return host.Root(root)
}
