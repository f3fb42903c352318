package diskmonitor

import (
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
	// settleFor is how long the ledger may take to find the folders of a pod that is older than the agent.
	settleFor = 5 * time.Second
)

// Space says whose a filesystem's space is.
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

// measureSpaces finds the filesystems anew each time, since the node may mount another at any of these places.
func (m *Monitor) measureSpaces(pods []pod) (spaces []Space, err error) {
	add := func(role, path string) {
		resolved, failed := m.Root.Path(path)
		var stat unix.Stat_t
		if failed == nil {
			failed = unix.Stat(resolved, &stat)
		}
		i := slices.IndexFunc(spaces, func(s Space) bool { return s.Device == stat.Dev })
		if failed == nil && i < 0 && len(spaces) < maxFilesystems {
			space := Space{Name: role, Path: path, Device: stat.Dev}
			if role == "" {
				space.Name = fmt.Sprintf("device-%d-%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
			}
			space.Filesystem, failed = host.Statfs(resolved)
			if failed == nil {
				i = len(spaces)
				spaces = append(spaces, space)
			}
		}
		if role != "" && failed != nil {
			err = errors.Join(err, fmt.Errorf("%s at %s: %w", role, path, failed))
		} else if role != "" {
			spaces[i].Roles = append(spaces[i].Roles, role)
		}
	}
	add(NodeFS, m.Layout.KubeletRoot)
	if store := m.Layers.Store(); m.Layout.ImageFS != "" {
		add(ImageFS, m.Layout.ImageFS)
	} else if store != "" {
		add(ImageFS, store)
	}
	add(LogFS, m.Layout.PodLogs)
	for _, p := range pods {
		for _, f := range p.folders {
			if onDisk(f) && f.Device != 0 && !slices.ContainsFunc(spaces, func(s Space) bool { return s.Device == f.Device }) {
				add("", f.Path)
			}
		}
	}
	return spaces, err
}

func (m *Monitor) measureFilesystems(pods []pod, now time.Time) (events []*epitaphv1.Event) {
	spaces, err := m.measureSpaces(pods)
	if err != nil {
		m.Source.Fail(err)
	} else {
		m.Source.OK("")
	}
	before := m.filesystems
	checks := m.Checks()
	m.filesystems = nil
	for _, space := range spaces {
		fs := &filesystem{gauges: [2]gauge{{Tracker: shortage.Tracker{Resource: wire.Disk}}, {Tracker: shortage.Tracker{Resource: wire.Inodes}}}}
		if i := slices.IndexFunc(before, func(fs *filesystem) bool { return fs.Device == space.Device }); i >= 0 {
			fs = before[i]
		}
		fs.Space, m.filesystems = space, append(m.filesystems, fs)
		for _, p := range pods {
			for _, f := range p.folders {
				if onDisk(f) && f.Device == fs.Device {
					fs.Pods = fs.Pods.Plus(f.Sum)
					fs.DeletedOpen = fs.DeletedOpen.Plus(f.DeletedOpen)
				}
			}
		}
		rest := fs.used().Minus(fs.Pods).Minus(fs.DeletedOpen)
		fs.NoPod = walk.Sum{Bytes: max(rest.Bytes, 0), Inodes: max(rest.Inodes, 0)}
		for i := range fs.gauges {
			g := &fs.gauges[i]
			g.read(fs, checks)
			if g.Capacity == 0 { // btrfs has no fixed number of inodes
				continue
			}
			if m.unsampled || g.Met || g.Pressure() != nil {
				g.Add(now, m.sample(fs, g, pods, now))
			} else {
				g.Node.Add(now, amount(fs.used(), g.Resource))
			}
			if warning := g.check(fs, pods, m.Level, m.Images.Unused, now); warning != nil {
				events = append(events, warning)
			}
		}
	}
	return events
}

// read takes the highest of the thresholds that apply, soft ones included.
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
	settling := m.firstPods.IsZero() || now.Sub(m.firstPods) < settleFor
	s.Partial = settling
	for _, p := range pods {
		here := p.folders.on(fs.Device)
		named, deleted := here.sum()
		use := shortage.Use{
			Held: amount(named.Plus(deleted), g.Resource), Started: p.Started,
			Unsure:   settling || slices.ContainsFunc(here, isCounting),
			Describe: func(h *epitaphv1.Holding) { here.describe(g.Resource, h) },
		}
		if use.Started.IsZero() {
			use.Started = now
		}
		if g.Resource == wire.Disk {
			use.Request = p.DiskRequest
		}
		s.Pods[p.UID], s.Partial = use, s.Partial || p.partial
	}
	return s
}
