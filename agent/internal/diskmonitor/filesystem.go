package diskmonitor

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/eviction"
	"epitaph.dev/epitaph/agent/internal/growth"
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
	startupPeriod = 5 * time.Second
)

// filesystem has a gauge for its bytes, and one for its inodes.
type filesystem struct {
	Space
	gauges [2]gauge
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

func (m *Monitor) sample(fs *filesystem, g *gauge, pods []pod, now time.Time) growth.Sample {
	s := growth.Sample{Used: amount(fs.used(), g.Resource), Short: g.Met, Pods: make(map[string]growth.Use, len(pods))}
	starting := m.firstPods.IsZero() || now.Sub(m.firstPods) < startupPeriod
	s.Partial = starting
	for _, p := range pods {
		here := p.folders.on(fs.Device)
		named, deleted := here.sum()
		use := growth.Use{
			Held:     amount(named.Plus(deleted), g.Resource),
			Started:  p.Started,
			Counting: starting || slices.ContainsFunc(here, isCounting),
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
