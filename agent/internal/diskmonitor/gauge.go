package diskmonitor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/diskusage/layers"
	"epitaph.dev/epitaph/agent/internal/growth"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// The level warning clears when the share in use is levelMargin below the level.
	levelMargin = 0.03
	// A lasting warning is repeated at most this often, and only if its cause or its pods have changed.
	repeatInterval = time.Minute
	// A forecast is sent again, at least correctAfter after the last, if the time left is under half of what that predicted.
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
	growth.Tracker
	Reading

	// The alarms: the share in use is above the level, the threshold is forecast to be met soon, and it is met.
	level, soon, met alarm
	aboveSince       time.Time // since when the share, unused images included, has been above the level

	lastWarningKey string // the last warning's cause and pods
	lastWarningAt  time.Time
	predictedAt    time.Time // when the last warning predicted that the threshold would be met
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
	warning := &epitaphv1.FilesystemWarning{
		Filesystem: fs.Name,
		Resource:   g.Resource,
		Cause:      g.cause(),
		Available:  g.Available,
		Capacity:   g.Capacity,
		Threshold:  g.Threshold,
	}
	if soon {
		g.SecondsLeft = new(int64(left.Seconds()))
		warning.TimeLeft = durationpb.New(left)
	}
	share, known := g.share(fs, level, images, now)
	passedLevel := g.level.update(now, known && share >= level, share < level-levelMargin)
	becameSoon := g.soon.update(now, soon, !soon)
	becameMet := g.met.update(now, g.Met, !g.Met)
	muchSooner := soon && left < g.predictedAt.Sub(now)/2 && now.Sub(g.lastWarningAt) >= correctAfter
	escalated := passedLevel && !soon || becameSoon || becameMet || muchSooner
	stillHolds := (soon || share >= level) && g.cause() != ""
	mayRepeat := stillHolds && now.Sub(g.lastWarningAt) >= repeatInterval
	event := &epitaphv1.Event{Time: timestamppb.New(now), Kind: &epitaphv1.Event_FilesystemWarning{FilesystemWarning: warning}}

	switch {
	case g.cause() == "" && warning.GetCause() != "":
		warning.Cleared = true
		return event
	case !escalated && !mayRepeat:
		return nil
	}
	warning.Cause = wire.CauseLevel
	if soon {
		warning.Cause = wire.CauseForecast
	}
	warning.Growers = g.growers(fs, pods, now)
	warning.OutsidePodsPerSecond, _ = g.rates(pods, now)
	order := evictionOrder(pods, fs, g.Resource)
	for _, c := range order[:min(len(order), wire.MaxEvictionOrder)] {
		warning.EvictionOrder = append(warning.EvictionOrder, &epitaphv1.PodRef{Uid: c.UID})
	}
	key := fmt.Sprint(warning.GetCause(), wire.FillsOutsidePods(warning), podsIn(warning))
	g.lastWarningAt = now
	if !escalated && key == g.lastWarningKey {
		return nil
	}
	g.lastWarningKey = key
	g.predictedAt = now.Add(left)
	shorten(warning)
	return event
}

// share is the fraction in use, not counting unused images, which the kubelet can delete. known is false while those
// images could decide whether the level is passed, and have not been measured since it was.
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
	noPod := amount(fs.NoPod, g.Resource)
	unused := min(amount(fs.UnusedImages.Sum, g.Resource), noPod)
	podsAlonePass := without(noPod) >= level
	measuredSince := !fs.UnusedImages.Measured.Before(g.aboveSince)
	return without(unused), podsAlonePass || measuredSince
}

// negligible is a twentieth of the node's growth, or as much as would take a week to fill the disk.
func (g *gauge) negligible(nodeRise growth.Rise) int64 {
	const windowsInAWeek = int64(7 * 24 * time.Hour / growthWindow)
	return max(nodeRise.Amount/20, g.Capacity/windowsInAWeek, 1)
}

// rates splits the filesystem's latest rise, per second. Pods whose folders are still being counted could own any of it.
func (g *gauge) rates(pods []pod, now time.Time) (outsidePods, inPods int64) {
	rise := g.Node.Rise(now.Add(-growthWindow))
	counting := false
	for _, p := range pods {
		series := g.Pod(p.UID)
		inPods += series.At(now) - series.At(rise.From)
		counting = counting || slices.ContainsFunc(p.folders, isCounting)
	}
	outsidePods = g.Node.At(now) - g.Node.At(rise.From) - inPods
	if counting || outsidePods < g.negligible(rise) {
		outsidePods = 0
	}
	seconds := max(int64(now.Sub(rise.From).Seconds()), 1)
	return outsidePods / seconds, max(inPods, 0) / seconds
}

// growers returns the fastest-growing pods, without those whose growth is negligible.
func (g *gauge) growers(fs *filesystem, pods []pod, now time.Time) []*epitaphv1.Grower {
	var growers []*epitaphv1.Grower
	least := g.negligible(g.Node.Rise(now.Add(-growthWindow)))
	for _, p := range pods {
		rise := g.Pod(p.UID).Rise(now.Add(-growthWindow))
		if rise.Amount < least {
			continue
		}
		seconds := max(now.Sub(rise.From).Seconds(), 1)
		grower := &epitaphv1.Grower{Pod: &epitaphv1.PodRef{Uid: p.UID}, PerSecond: int64(float64(rise.Amount) / seconds)}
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
				files = append(files, &epitaphv1.GrowingFile{
					Place:          placeOf(f),
					Name:           file.Name,
					Bytes:          file.Bytes,
					BytesPerSecond: file.BytesPerSecond,
					Deleted:        file.Deleted,
				})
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

// shorten fits a warning into maxWarningBytes by dropping files, those of the slowest grower first.
func shorten(warning *epitaphv1.FilesystemWarning) {
	for _, grower := range slices.Backward(warning.GetGrowers()) {
		for proto.Size(warning) > maxWarningBytes && len(grower.GetFiles()) > 0 {
			grower.Files = grower.GetFiles()[:len(grower.GetFiles())-1]
		}
	}
}
