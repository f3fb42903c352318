package diskmonitor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/host"
)

// Space is a filesystem's use, split by owner.
type Space struct {
	// Name is its first role or, where it has none, its device.
	Name   string   `json:"name"`
	Roles  []string `json:"roles"`
	Path   string   `json:"path"` // a folder on it
	Device uint64   `json:"device"`
	host.Filesystem
	Pods        walk.Sum `json:"pods"`
	DeletedOpen walk.Sum `json:"deletedOpen"`
	// NoPod is the rest of what is used: images, the system, persistent volumes and hostPath.
	NoPod walk.Sum `json:"noPod"`
	// UnusedImages are a part of NoPod. They are measured only near the warning level.
	UnusedImages layers.Unused `json:"unusedImages,omitzero"`
}

func (s *Space) used() walk.Sum { return walk.Sum{Bytes: s.UsedBytes, Inodes: s.Inodes - s.InodesFree} }

func (s *Space) serves(role string) bool { return slices.Contains(s.Roles, role) }

// measureSpaces finds the filesystems anew each time, since the node may mount another at any of these paths.
func (m *Monitor) measureSpaces(pods []pod) ([]Space, error) {
	var all spaces
	err := all.add(m.Root, NodeFS, m.Layout.KubeletRoot)
	if imageFS := cmp.Or(m.Layout.ImageFS, m.Layers.Store()); imageFS != "" {
		err = errors.Join(err, all.add(m.Root, ImageFS, imageFS))
	}
	err = errors.Join(err, all.add(m.Root, LogFS, m.Layout.PodLogs))
	for _, p := range pods {
		for _, f := range p.folders {
			if onDisk(f) && f.Device != 0 && all.index(f.Device) < 0 {
				_, _ = all.findOrMeasure(m.Root, f.Path) // the folder may have gone with its pod
			}
		}
	}
	return all, err
}

// spaces has at most maxFilesystems, one for each device.
type spaces []Space

func (all spaces) index(device uint64) int {
	return slices.IndexFunc(all, func(s Space) bool { return s.Device == device })
}

// add gives a role to the filesystem that holds a path.
func (all *spaces) add(root host.Root, role, path string) error {
	space, err := all.findOrMeasure(root, path)
	if err != nil {
		return fmt.Errorf("%s at %s: %w", role, path, err)
	}
	space.Roles = append(space.Roles, role)
	space.Name = space.Roles[0]
	return nil
}

// findOrMeasure returns the filesystem that holds a path, and adds it if it is new.
func (all *spaces) findOrMeasure(root host.Root, path string) (*Space, error) {
	resolved, err := root.Path(path)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(resolved, &stat); err != nil {
		return nil, err
	}
	if i := all.index(stat.Dev); i >= 0 {
		return &(*all)[i], nil
	}
	if len(*all) == maxFilesystems {
		return nil, errors.New("too many filesystems")
	}
	measured, err := host.Statfs(resolved)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("device-%d-%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	*all = append(*all, Space{Name: name, Path: path, Device: stat.Dev, Filesystem: measured})
	return &(*all)[len(*all)-1], nil
}

// splitByOwner sets Pods, DeletedOpen and NoPod.
func (s *Space) splitByOwner(pods []pod) {
	for _, p := range pods {
		for _, f := range p.folders {
			if onDisk(f) && f.Device == s.Device {
				s.Pods = s.Pods.Plus(f.Sum)
				s.DeletedOpen = s.DeletedOpen.Plus(f.DeletedOpen)
			}
		}
	}
	rest := s.used().Minus(s.Pods).Minus(s.DeletedOpen)
	s.NoPod = walk.Sum{Bytes: max(rest.Bytes, 0), Inodes: max(rest.Inodes, 0)}
}
