// Package mounts names the filesystems that a pod uses. It reads the node's mount table, since a container's own has gone
// with its last process.
package mounts

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Mount is one of a pod's filesystems, or of the node's.
type Mount struct {
	Kind, Name string
	Device     uint64
	InMemory   bool
	// Local says that it is writable and of a kind that answers at once.
	Local bool
	point string
}

// Table is the node's mounts, as they concern one pod.
type Table struct {
	root host.Root
	all  []Mount // the pod's own first
}

// Read finds a pod's /dev/shm by the ID of its sandbox, which must be among the IDs. The table is empty where the node's
// cannot be read.
func Read(root host.Root, podUID string, containerIDs []string) Table {
	infos, _ := host.Mounts(root.Proc("1"))
	var own, others []Mount
	for _, info := range infos {
		m := classify(info, podUID, containerIDs)
		if m.Kind == api.MountNode {
			others = append(others, m)
		} else {
			own = append(own, m)
		}
	}
	return Table{root, append(own, others...)}
}

func classify(info *mountinfo.Info, podUID string, containerIDs []string) Mount {
	point := info.Mountpoint
	m := Mount{Kind: api.MountNode, Name: point, Device: host.Device(info), InMemory: info.FSType == "tmpfs", point: point}
	m.Local = slices.Contains([]string{"tmpfs", "ext4", "xfs"}, info.FSType) && !strings.HasPrefix(info.Options, "ro")
	_, volume, _ := strings.Cut(point, "/pods/"+podUID+"/volumes/")
	plugin, name, isVolume := strings.Cut(volume, "/")
	name, _, _ = strings.Cut(name, "/")
	ofSandbox := slices.ContainsFunc(containerIDs, func(id string) bool { return strings.Contains(point, "/"+id+"/") })
	switch {
	case isVolume && plugin == "kubernetes.io~empty-dir":
		m.Kind, m.Name = api.MountEmptyDir, name
	case isVolume:
		m.Kind, m.Name = api.MountVolume, name
	case ofSandbox && path.Base(point) == "shm":
		m.Kind, m.Name = api.MountShm, ""
	}
	return m
}

// On returns the mount of a device.
func (t Table) On(device uint64) (Mount, bool) {
	for _, m := range t.all {
		if m.Device == device {
			return m, true
		}
	}
	return Mount{}, false
}

// Own returns the pod's own mounts.
func (t Table) Own() []Mount {
	return slices.DeleteFunc(slices.Clone(t.all), func(m Mount) bool { return m.Kind == api.MountNode })
}

// Holding returns the mount that a path of the node is on. It touches no filesystem, so a broken one cannot block it.
func (t Table) Holding(file string) (found Mount) {
	for _, m := range t.all {
		above := m.point == "/" || strings.HasPrefix(path.Clean(file)+"/", m.point+"/")
		if above && len(m.point) >= len(found.point) {
			found = m
		}
	}
	return found
}

// Measure returns zeros for a filesystem that has gone. It is only for local ones, since a remote one may not answer.
func (t Table) Measure(m Mount) host.Filesystem {
	resolved, err := t.root.Path(m.point)
	if err != nil || host.DeviceOf(resolved) != m.Device {
		return host.Filesystem{}
	}
	measured, _ := host.Statfs(resolved)
	return measured
}

// OpenInode opens a regular file on one of the node's ext4 or XFS filesystems.
func (t Table) OpenInode(device, inode uint64, generation uint32) (*os.File, error) {
	m, ok := t.On(device)
	if !ok || unix.Major(device) == 0 { // a filesystem without a disk
		return nil, os.ErrNotExist
	}
	resolved, err := t.root.Path(m.point)
	if err != nil {
		return nil, err
	}
	mounted, err := os.OpenFile(resolved, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer mounted.Close()
	var filesystem unix.Statfs_t
	if err := unix.Fstatfs(int(mounted.Fd()), &filesystem); err != nil {
		return nil, err
	}
	if filesystem.Type != unix.EXT4_SUPER_MAGIC && filesystem.Type != unix.XFS_SUPER_MAGIC {
		return nil, errors.ErrUnsupported
	}
	handle := host.Handle(filesystem.Type, inode, generation)
	fd, err := unix.OpenByHandleAt(int(mounted.Fd()), handle, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "inode"), nil
}
