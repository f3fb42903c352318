package diskmonitor

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/shortage"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// The level's warning ends levelMargin below it.
	levelMargin    = 0.03
	repeatInterval = time.Minute
	// A forecast is corrected, after correctAfter, once less than half of the time that it gave is left.
	correctAfter = 10 * time.Second
	growthWindow = 5 * time.Minute
	// maxWarningBytes leaves room in a slot of the spool for the node's name.
	maxWarningBytes = 1700
)

// Reading is a filesystem's bytes or inodes against the kubelet's threshold, which is zero where there is none.
type Reading struct {
	Available int64 `json:"available"`
	Capacity  int64 `json:"capacity"`
	Threshold int64 `json:"threshold"`
	Met       bool  `json:"met"`
	// SecondsLeft is absent unless the threshold is met or near.
	SecondsLeft *int64 `json:"secondsLeft,omitempty"`
}

// gauge watches a filesystem's bytes or its inodes.
type gauge struct {
	shortage.Tracker
	Reading

	level, soon, met latch
	aboveSince       time.Time
	// The last warning: its cause and pods, its time, and when it had the threshold reached.
	said        string
	saidAt, due time.Time
}

// cause is empty while there is no warning.
func (g *gauge) cause() string {
	switch {
	case g.soon.raised:
		return wire.CauseForecast
	case g.level.raised:
		return wire.CauseLevel
	}
	return ""
}

// check returns the warning that is due, if any.
func (g *gauge) check(fs *filesystem, pods []pod, level float64, images func() layers.Unused, now time.Time) *epitaphv1.Event {
	left := time.Duration(0)
	soon := g.Met
	if !soon && g.Threshold > 0 {
		left, soon = forecast(&g.Node, g.Available-g.Threshold, now)
	}
	warning := &epitaphv1.FilesystemWarning{Filesystem: fs.Name, Resource: g.Resource, Cause: g.cause(), Available: g.Available, Capacity: g.Capacity, Threshold: g.Threshold}
	if soon {
		g.SecondsLeft = new(int64(left.Seconds()))
		warning.TimeLeft = durationpb.New(left)
	}
	share, known := g.share(fs, level, images, now)
	passed := g.level.update(now, known && share >= level, share < level-levelMargin)
	neared := g.soon.update(now, soon, !soon)
	met := g.met.update(now, g.Met, !g.Met)
	sooner := soon && left < g.due.Sub(now)/2 && now.Sub(g.saidAt) >= correctAfter
	news := passed && !soon || neared || met || sooner
	event := &epitaphv1.Event{Time: timestamppb.New(now), Kind: &epitaphv1.Event_FilesystemWarning{FilesystemWarning: warning}}

	switch {
	case g.cause() == "" && warning.GetCause() != "":
		warning.Cleared = true
		return event
	case !news && (!soon && share < level || g.cause() == "" || now.Sub(g.saidAt) < repeatInterval):
		return nil
	}
	warning.Cause = wire.CauseLevel
	if soon {
		warning.Cause = wire.CauseForecast
	}
	warning.Growers = g.growers(fs, pods, now)
	order := evictionOrder(pods, fs, g.Resource)
	for _, c := range order[:min(len(order), wire.MaxEvictionOrder)] {
		warning.EvictionOrder = append(warning.EvictionOrder, &epitaphv1.PodRef{Uid: c.UID})
	}
	said := warning.GetCause() + podsIn(warning)
	g.saidAt = now
	if !news && said == g.said {
		return nil
	}
	g.said = said
	g.due = now.Add(left)
	shorten(warning)
	return event
}

// share is the part in use, without unused images. It is not known while those might decide and have yet to be measured.
func (g *gauge) share(fs *filesystem, level float64, images func() layers.Unused, now time.Time) (share float64, known bool) {
	without := func(n int64) float64 { return float64(g.Capacity-g.Available-n) / float64(g.Capacity) }
	if without(0) < level {
		g.aboveSince = time.Time{}
	} else if g.aboveSince.IsZero() {
		g.aboveSince = now
	}
	if !fs.serves(ImageFS) || without(0) < level-levelMargin {
		return without(0), true
	}
	fs.UnusedImages = images()
	rest := amount(fs.NoPod, g.Resource)
	return without(min(amount(fs.UnusedImages.Sum, g.Resource), rest)), without(rest) >= level || !fs.UnusedImages.Measured.Before(g.aboveSince)
}

// growers leaves out pods with less than a twentieth of the growth, and growth that would take a week to fill the disk.
func (g *gauge) growers(fs *filesystem, pods []pod, now time.Time) []*epitaphv1.Grower {
	var growers []*epitaphv1.Grower
	least := max(g.Node.Rise(now.Add(-growthWindow)).Amount/20, g.Capacity/int64(7*24*time.Hour/growthWindow), 1)
	for _, p := range pods {
		rise := g.Pod(p.UID).Rise(now.Add(-growthWindow))
		if rise.Amount < least {
			continue
		}
		grower := &epitaphv1.Grower{Pod: &epitaphv1.PodRef{Uid: p.UID}, PerSecond: int64(float64(rise.Amount) / max(now.Sub(rise.From).Seconds(), 1))}
		if g.Resource == wire.Disk {
			grower.Files = p.folders.on(fs.Device).growingFiles()
		}
		growers = append(growers, grower)
	}
	slices.SortStableFunc(growers, func(a, b *epitaphv1.Grower) int { return cmp.Compare(b.GetPerSecond(), a.GetPerSecond()) })
	return growers[:min(len(growers), wire.MaxGrowers)]
}

func (all folders) growingFiles() []*epitaphv1.GrowingFile {
	var files []*epitaphv1.GrowingFile
	for _, f := range all {
		for _, file := range f.Files {
			if file.BytesPerSecond > 0 {
				files = append(files, &epitaphv1.GrowingFile{Place: placeOf(f), Name: file.Name, Bytes: file.Bytes, BytesPerSecond: file.BytesPerSecond, Deleted: file.Deleted})
			}
		}
	}
	slices.SortStableFunc(files, func(a, b *epitaphv1.GrowingFile) int {
		return cmp.Compare(b.GetBytesPerSecond(), a.GetBytesPerSecond())
	})
	return files[:min(len(files), wire.MaxGrowingFiles)]
}

// podsIn names the pods whose change is worth another warning: the growers, and the next to be evicted.
func podsIn(warning *epitaphv1.FilesystemWarning) string {
	var uids []string
	for _, grower := range warning.GetGrowers() {
		uids = append(uids, grower.GetPod().GetUid())
	}
	slices.Sort(uids)
	if order := warning.GetEvictionOrder(); len(order) > 0 {
		uids = append(uids, "next", order[0].GetUid())
	}
	return strings.Join(uids, " ")
}

// shorten drops the files of the slowest growers where their names are very long.
func shorten(warning *epitaphv1.FilesystemWarning) {
	for _, grower := range slices.Backward(warning.GetGrowers()) {
		for proto.Size(warning) > maxWarningBytes && len(grower.GetFiles()) > 0 {
			grower.Files = grower.GetFiles()[:len(grower.GetFiles())-1]
		}
	}
}
