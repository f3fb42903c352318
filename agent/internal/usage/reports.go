package usage

import (
	"cmp"
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Story tells how a container came to an OOM kill at a limit, and what it held at the last sample.
func (s *Sampler) Story(id string, limit int64, lifetime time.Duration) (*epitaphv1.MemoryUse, cgroups.Memory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var h history
	if c := s.containers[id]; c != nil {
		h = c.withoutRelease(limit)
	}
	shape, usual, perSecond := h.shape(limit, lifetime)
	story := &epitaphv1.MemoryUse{
		Shape:                shape,
		Samples:              slices.Clone(h.life),
		StepSeconds:          int64(h.step.Seconds()),
		LimitBytes:           limit,
		UsualBytes:           usual,
		GrowthBytesPerMinute: int64(60 * perSecond),
	}
	if h.highestLimit > limit {
		story.EarlierLimitBytes = h.highestLimit
	}
	return story, h.memory
}

// ThrottledPercent is zero for a container that is not known.
func (s *Sampler) ThrottledPercent(id string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.containers[id]; c != nil {
		return c.throttledPercent()
	}
	return 0
}

// Report is one container's memory, for the debug pages.
type Report struct {
	Pod         string  `json:"pod"`
	Container   string  `json:"container"`
	UsedBytes   int64   `json:"usedBytes"`
	LimitBytes  int64   `json:"limitBytes,omitempty"`
	Samples     []int64 `json:"samples"`
	StepSeconds int64   `json:"stepSeconds"`
	// SecondsLeft is present while a warning holds.
	SecondsLeft *int64 `json:"secondsLeft,omitempty"`
}

// Reports returns the largest first.
func (s *Sampler) Reports() []Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	reports := []Report{}
	for _, c := range s.containers {
		report := Report{
			Pod:         c.pod.Namespace + "/" + c.pod.Name,
			Container:   c.Name,
			UsedBytes:   c.last().bytes,
			LimitBytes:  c.limit,
			Samples:     slices.Clone(c.life),
			StepSeconds: int64(c.step.Seconds()),
		}
		if _, left, warn := c.forecast(); warn {
			report.SecondsLeft = new(int64(left.Seconds()))
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(b.UsedBytes, a.UsedBytes) })
	return reports
}
