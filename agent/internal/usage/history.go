package usage

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
)

const maxSteps, maxRecent = 32, 64

type sample struct {
	at                 time.Time
	bytes              int64
	periods, throttled int64
	// cpu is the time used so far, and zero where the kernel does not count that.
	cpu, idleFor time.Duration
}

// history is one container's use, in about 5 KiB.
type history struct {
	began time.Time
	// life has the most bytes in each step since began. When it is full, its steps merge in pairs.
	life   []int64
	step   time.Duration
	recent []sample

	memory cgroups.Memory // at the last sample
	// limit is the lower of the container's and its pod's, and zero for none.
	limit, highestLimit int64
}

func (h *history) add(s sample) {
	if h.life == nil {
		h.began = s.at
		h.step = youngInterval
	}
	for s.at.Sub(h.began) >= maxSteps*h.step {
		var merged []int64
		for pair := range slices.Chunk(h.life, 2) {
			merged = append(merged, slices.Max(pair))
		}
		h.life = merged
		h.step *= 2
	}
	index := int(s.at.Sub(h.began) / h.step)
	for len(h.life) < index {
		h.life = append(h.life, h.last().bytes)
	}
	if len(h.life) == index {
		h.life = append(h.life, 0)
	}
	h.life[index] = max(h.life[index], s.bytes)
	h.recent = append(h.recent[max(len(h.recent)+1-maxRecent, 0):], s)
}

// withoutRelease leaves out a last sample that fell between a kill and the exit, while the memory was being given back.
func (h *history) withoutRelease(limit int64) history {
	kept := *h
	if n := len(h.recent); n >= 2 && h.recent[n-2].bytes-h.recent[n-1].bytes > limit/10 {
		kept.recent = h.recent[:n-1]
		kept.life = h.life[:int(kept.last().at.Sub(h.began)/h.step)+1]
	}
	return kept
}

func (h *history) last() sample {
	if len(h.recent) == 0 {
		return sample{}
	}
	return h.recent[len(h.recent)-1]
}

// throttledPercent is the share of the periods in the last two minutes.
func (h *history) throttledPercent() int64 {
	last := h.last()
	for _, first := range h.recent {
		if last.at.Sub(first.at) <= 2*time.Minute && last.periods > first.periods {
			return 100 * (last.throttled - first.throttled) / (last.periods - first.periods)
		}
	}
	return 0
}
