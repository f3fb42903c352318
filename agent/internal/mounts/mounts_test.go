package mounts

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

const mountInfo = `1 0 8:1 / / rw - ext4 /dev/sda1 rw
2 1 8:2 / /var/lib rw - xfs /dev/sda2 rw
3 2 0:30 / /var/lib/kubelet/pods/mine/volumes/kubernetes.io~empty-dir/scratch rw - tmpfs tmpfs rw
4 2 8:3 / /var/lib/kubelet/pods/mine/volumes/kubernetes.io~csi/data/mount rw - ext4 /dev/sdb rw
5 2 0:31 / /var/lib/kubelet/pods/theirs/volumes/kubernetes.io~empty-dir/private rw - tmpfs tmpfs rw
6 1 0:32 / /run/containerd/sandboxes/sandbox/shm rw - tmpfs shm rw
7 1 0:33 / /run/containerd/sandboxes/other/shm rw - tmpfs shm rw
8 2 8:2 /x /var/lib/kubelet/pods/mine/volumes/kubernetes.io~local-volume/local rw - xfs /dev/sda2 rw
`

func readTable(t *testing.T) Table {
	root := host.Root(t.TempDir())
	if err := os.MkdirAll(root.Proc("1"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(root.Proc("1"), "mountinfo"), []byte(mountInfo), 0o600); err != nil {
		t.Fatal(err)
	}
	return Read(root, "mine", []string{"sandbox"})
}

func TestAPodOwnsOnlyItsOwnMounts(t *testing.T) {
	var got string
	for _, m := range readTable(t).Own() {
		got += fmt.Sprintln(m.Kind, m.Name, m.InMemory)
	}
	want := fmt.Sprintf("%s scratch true\n%s data false\n%s  true\n%[2]s local false\n", api.MountEmptyDir, api.MountVolume, api.MountShm)
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestADeviceIsNamedByThePodsOwnMountFirst(t *testing.T) {
	table := readTable(t)
	for device, want := range map[uint64]string{unix.Mkdev(8, 2): "local", unix.Mkdev(8, 1): "/", unix.Mkdev(9, 9): ""} {
		if got, ok := table.On(device); got.Name != want || ok != (want != "") {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}

func TestAPathIsOnTheDeepestMountAboveIt(t *testing.T) {
	table := readTable(t)
	for file, want := range map[string]string{"/var/lib": "/var/lib", "/var/lib/x/": "/var/lib", "/var/library": "/", "/var/lib/../log": "/"} {
		if got := table.Holding(file); got.Name != want {
			t.Errorf("%s: got %+v", file, got)
		}
	}
}

func TestAMountThatHasGoneIsNotMeasuredByWhatIsBelowIt(t *testing.T) {
	table := readTable(t)
	there := Mount{point: "/", Device: host.DeviceOf(string(table.root))}
	gone := Mount{point: "/", Device: there.Device + 1}
	if table.Measure(there).CapacityBytes == 0 || table.Measure(gone).CapacityBytes != 0 {
		t.Errorf("got %+v and %+v", table.Measure(there), table.Measure(gone))
	}
}
