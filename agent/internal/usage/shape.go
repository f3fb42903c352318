package usage

import (
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// nearLimit is the percentage from which use counts as close to the limit.
	nearLimit = 60
	// minSamples and minLife are the least that can show a shape. A container that is killed sooner never got going.
	minSamples = 8
	minLife    = 15 * time.Second
	// Growth for less than leakAfter cannot be told from a program that loads its data.
	leakAfter = 90 * time.Second
	// A warning needs a leak that will reach the limit within warnWithin.
	warnWithin = 30 * time.Minute
)

// growth returns the bytes per second of use that has risen in each quarter of the samples' time, and at least half as
// fast in the last as in any other. Otherwise it is zero. Each quarter counts with its lowest sample, so that a garbage
// collector's sawtooth does not matter.
func growth(samples []sample) float64 {
	if len(samples) < minSamples {
		return 0
	}
	first, last := samples[0], samples[len(samples)-1]
	quarter := last.at.Sub(first.at)/4 + 1
	var floors [5]sample
	for _, s := range samples {
		floor := &floors[s.at.Sub(first.at)/quarter]
		if floor.at.IsZero() || s.bytes < floor.bytes {
			*floor = s
		}
	}
	floors[4] = last
	var rates []float64
	for i := range 4 {
		if floors[i].at.IsZero() || floors[i+1].bytes <= floors[i].bytes {
			return 0
		}
		rates = append(rates, float64(floors[i+1].bytes-floors[i].bytes)/floors[i+1].at.Sub(floors[i].at).Seconds())
	}
	// The first quarter may hold the start-up, and the last point may be the top of a tooth.
	usual := max(rates[1], rates[2])
	if rates[3] < usual/2 || min(rates[1], rates[2]) < usual/2 {
		return 0
	}
	return min(rates[2], rates[3])
}

func (h *history) nearLimit(limit int64) bool {
	return limit > 0 && h.last().bytes >= limit/100*nearLimit
}

// forecast says how fast the use grows and when it will reach the limit, if that is worth a warning.
func (h *history) forecast() (perSecond float64, left time.Duration, warn bool) {
	perSecond = growth(h.recent)
	if perSecond == 0 || !h.nearLimit(h.limit) || h.last().at.Sub(h.recent[0].at) < leakAfter {
		return 0, 0, false
	}
	seconds := float64(max(h.limit-h.last().bytes, 0)) / perSecond
	if seconds > warnWithin.Seconds() {
		return 0, 0, false
	}
	return perSecond, time.Duration(seconds * float64(time.Second)), true
}

// leak is growth over the whole life or over the last samples, where that came to a tenth of the limit.
func (h *history) leak(limit int64) (perSecond float64) {
	life := make([]sample, len(h.life))
	for i, bytes := range h.life {
		life[i] = sample{at: h.began.Add(time.Duration(i) * h.step), bytes: bytes}
	}
	for _, samples := range [][]sample{h.recent, life} {
		perSecond := growth(samples)
		if perSecond > 0 && h.last().bytes-samples[len(samples)/4].bytes >= limit/10 {
			return perSecond
		}
	}
	return 0
}

// shape says how a container came to its limit. It has no name where the samples do not tell.
func (h *history) shape(limit int64, lifetime time.Duration) (name string, usualBytes int64, perSecond float64) {
	name, usualBytes, perSecond = h.sampledShape(limit)
	if lifetime < minLife || lifetime < leakAfter && usualBytes == 0 {
		return api.ShapeTooSmall, 0, 0
	}
	return name, usualBytes, perSecond
}

func (h *history) sampledShape(limit int64) (name string, usualBytes int64, perSecond float64) {
	if perSecond := h.leak(limit); perSecond > 0 && h.nearLimit(limit) {
		return api.ShapeLeak, 0, perSecond
	}
	if len(h.recent) < minSamples/2 {
		return "", 0, 0
	}
	var sorted []int64
	for _, s := range h.recent {
		sorted = append(sorted, s.bytes)
	}
	slices.Sort(sorted)
	usual := sorted[len(sorted)/2]
	spread := sorted[len(sorted)*3/4] - sorted[len(sorted)/4]
	switch {
	case spread > limit/8:
		return "", 0, 0
	case usual >= limit/100*75:
		return api.ShapeTooSmall, usual, 0
	}
	return api.ShapeSpike, usual, 0
}
