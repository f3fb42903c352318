package diskmonitor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/diskusage/walk"
	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/shortage"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// The roles that a filesystem can serve.
const (
	NodeFS  = "nodefs"
	ImageFS = "imagefs"
	LogFS   = "logs"
)

const (
	maxFilesystems = 8
	// startupPeriod is how long the ledger may take to find the folders of pods that are older than the agent.
	settleFor = 5 * time.Second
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

type filesystem struct {
	Space
	gauges [2]gauge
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

func newFilesystem() *filesystem {
	fs := &filesystem{}
	fs.gauges[0].Resource = wire.Disk
	fs.gauges[1].Resource = wire.Inodes
	return fs
}

// measureFilesystems updates every gauge, and returns the warnings that are due.
func (m *Monitor) measureFilesystems(pods []pod, now time.Time) (events []*epitaphv1.Event) {
	measured, err := m.measureSpaces(pods)
	if err != nil {
		m.Source.Fail(err)
	} else {
		m.Source.OK("")
	}
	before := m.filesystems
	checks := m.Checks()
	m.filesystems = nil
	for _, space := range measured {
		var fs *filesystem
		if i := slices.IndexFunc(before, func(fs *filesystem) bool { return fs.Device == space.Device }); i >= 0 {
			fs = before[i]
		} else {
			fs = newFilesystem()
		}
		fs.Space = space
		fs.splitByOwner(pods)
		m.filesystems = append(m.filesystems, fs)
		for i := range fs.gauges {
			g := &fs.gauges[i]
			g.read(fs, checks)
			if g.Capacity == 0 { // btrfs has no fixed number of inodes
				continue
			}
			if m.unsampled || g.Met || g.Pressure() != nil {
				g.Add(now, m.sample(fs, g, pods, now))
			} else { // no pod has changed, so only the node's series needs a point
				g.Node.Add(now, amount(fs.used(), g.Resource))
			}
			warning := g.check(fs, pods, m.Level, m.Images.Unused, now)
			if warning != nil {
				events = append(events, warning)
			}
		}
	}
	return events
}

// read sets the gauge's Reading, with the highest of the thresholds that apply, soft ones included.
func (g *gauge) read(fs *filesystem, checks []eviction.Check) {
	roles := map[string]string{eviction.NodeFS: NodeFS, eviction.ImageFS: ImageFS}
	g.Reading = Reading{Available: fs.AvailableBytes, Capacity: fs.CapacityBytes}
	if g.Resource == wire.Inodes {
		roles = map[string]string{eviction.NodeFSInodes: NodeFS, eviction.ImageFSInodes: ImageFS}
		g.Reading = Reading{Available: fs.InodesFree, Capacity: fs.Inodes}
	}
	for _, c := range checks {
		if fs.serves(roles[c.Signal]) {
			g.Threshold = max(g.Threshold, c.Threshold)
			g.Met = g.Met || c.Met || g.Available < c.Threshold
		}
	}
}

func (m *Monitor) sample(fs *filesystem, g *gauge, pods []pod, now time.Time) shortage.Sample {
	s := shortage.Sample{Used: amount(fs.used(), g.Resource), Short: g.Met, Pods: make(map[string]shortage.Use, len(pods))}
	starting := m.firstPods.IsZero() || now.Sub(m.firstPods) < settleFor
	s.Partial = starting
	for _, p := range pods {
		here := p.folders.on(fs.Device)
		named, deleted := here.sum()
		use := shortage.Use{
			Held: amount(named.Plus(deleted), g.Resource), Started: p.Started,
			Unsure:   starting || slices.ContainsFunc(here, isCounting),
			Describe: func(h *epitaphv1.Holding) { here.describe(g.Resource, h) },
		}
		if use.Started.IsZero() {
			use.Started = now
		}
		if g.Resource == wire.Disk {
			use.Request = p.DiskRequest
		}
		s.Pods[p.UID] = use
		s.Partial = s.Partial || p.partial
	}
	return s
}
