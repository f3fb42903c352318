package nodefaults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/bpf"
	"epitaph.dev/epitaph/internal/kernellog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// explainsFor is how long after a fault a failure may be its consequence. A dropped packet takes a timeout to show.
const explainsFor = time.Minute

// Failure is a container's, with all that a fault could be tied to.
type Failure struct {
	bpf.Exit
	ContainerID string
	// Volumes returns the devices of its pod's volumes, apart from the node's own disks.
	Volumes func() []uint64
	// LastDrop is when a full conntrack table last dropped a packet of its pod's, or zero.
	LastDrop time.Duration
}

// Explain returns the fault that is tied to a failure, or else the latest that coincided with it, or nil.
func (l *Log) Explain(failure Failure) *epitaphv1.NodeFault {
	faults := l.current()
	if failure.LastDrop > 0 { // the kernel logs only a few of the drops
		report := kernellog.Report{Cause: kernellog.ConntrackFull}
		faults = append(faults, fault{Report: report, time: failure.LastDrop})
	}
	var best *epitaphv1.NodeFault
	for _, f := range faults {
		if !failure.follows(f.time) {
			continue
		}
		found := &epitaphv1.NodeFault{
			Cause:              string(f.Cause),
			Kind:               f.Kind,
			Device:             f.Device,
			Tie:                l.tie(f, failure),
			MillisecondsBefore: max(failure.Time-f.time, 0).Milliseconds(),
		}
		if weight(found) > 0 && weight(found) >= weight(best) {
			best = found
		}
	}
	return best
}

func (f Failure) follows(at time.Duration) bool { return at >= f.Start && f.Time-at <= explainsFor }

// weight is zero for another program's own GPU fault. After a real fault, the driver also logs such ones. Dropped packets
// clear nobody, so they must not hide a fault that does.
func weight(f *epitaphv1.NodeFault) int {
	own := kernellog.ByApplication(f.GetKind())
	switch {
	case f == nil, f.GetTie() == "" && own:
		return 0
	case f.GetTie() == "" && f.GetCause() == string(kernellog.ConntrackFull):
		return 1
	case f.GetTie() == api.TiePackets:
		return 2
	case own:
		return 3
	case f.GetTie() == "":
		return 4
	}
	return 5
}

func (l *Log) tie(f fault, failure Failure) string {
	onVolume := func(device uint64) bool {
		return restsOn(filepath.Join(string(l.Root), fmt.Sprintf("sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device))), f.Device, 0)
	}
	switch {
	case f.PID != 0 && (f.container == failure.ContainerID || f.PID == failure.Process.PID || f.PID == failure.Crash.Child.PID):
		return api.TieProcess
	case f.Cause == kernellog.IOError && slices.ContainsFunc(failure.Volumes(), onVolume):
		return api.TieVolume
	case f.Cause == kernellog.ConntrackFull && f.time == failure.LastDrop:
		return api.TiePackets
	}
	return ""
}

// restsOn reports whether the block device at a link of sysfs is the named one, a partition of it, behind it as a
// controller, or built on such a device.
func restsOn(link, name string, depth int) bool {
	const maxDepth = 4
	place, err := filepath.EvalSymlinks(link)
	if err != nil || depth > maxDepth {
		return false
	}
	port, _, _ := strings.Cut(name, ".") // of a name such as ata1.00
	if slices.Contains(strings.Split(place, "/"), port) {
		return true
	}
	below, _ := os.ReadDir(place + "/slaves") // a partition has no such folder
	return slices.ContainsFunc(below, func(device os.DirEntry) bool {
		return restsOn(filepath.Join(place, "slaves", device.Name()), name, depth+1)
	})
}
