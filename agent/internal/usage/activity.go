package usage

import (
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// Below idleMillicores a container only keeps its timers, and from busyMillicores it works.
	idleMillicores, busyMillicores = 5, 50
	// It counts as idle after half of the time in question, within these bounds. busyOver is the time that its work is averaged over.
	leastIdle, enoughIdle, busyOver = 10 * time.Second, time.Minute, time.Minute
	// It thrashes while all of its threads wait for memory in this share of the time.
	thrashingPercent = 25
	// stalledAfter is how long it must thrash, or sleep uninterruptibly, for a warning.
	stalledAfter = 2 * time.Minute
)

func millicores(from, to sample) int64 {
	return int64(1000 * (to.cpu - from.cpu) / max(to.at.Sub(from.at), 1))
}

// idleFor is how long a container has been idle at a new sample.
func (h *history) idleFor(s sample) time.Duration {
	before := h.last()
	if before.cpu == 0 || s.cpu == 0 || millicores(before, s) >= idleMillicores {
		return 0
	}
	return before.idleFor + s.at.Sub(before.at)
}

// stall is a cgroup's total wait for memory at some time.
type stall struct {
	at    time.Time
	total time.Duration
}

func (s stall) percentSince(earlier stall) int64 {
	return int64(100 * (s.total - earlier.total) / max(s.at.Sub(earlier.at), 1))
}

// thrashing is the latest stretch of it.
type thrashing struct{ began, ended, lastRead stall }

func (t *thrashing) add(now stall) {
	if t.lastRead.total > 0 && now.percentSince(t.lastRead) >= thrashingPercent {
		if t.ended != t.lastRead {
			t.began = t.lastRead
		}
		t.ended = now
	}
	t.lastRead = now
}

// at is nil unless it had been going on for a while at a sample's time.
func (t *thrashing) at(sampled time.Time) *epitaphv1.Activity {
	lasted := sampled.Sub(t.began.at)
	if t.ended.at.Before(sampled) || lasted < leastIdle {
		return nil
	}
	return &epitaphv1.Activity{State: api.ActivityThrashing, Seconds: int64(lasted.Seconds()), StalledPercent: t.ended.percentSince(t.began)}
}

// activity says what a container did between two times. It is nil where the samples show neither work nor a wait.
func (c *container) activity(from, until time.Time) *epitaphv1.Activity {
	samples := slices.DeleteFunc(slices.Clone(c.recent), func(s sample) bool { return s.at.Before(from) || s.at.After(until) || s.cpu == 0 })
	if len(samples) == 0 {
		return nil
	}
	last := samples[len(samples)-1]
	if thrashed := c.thrashing.at(last.at); thrashed != nil {
		return thrashed
	}
	span := last.at.Sub(from)
	if idleFor := min(last.idleFor, span); idleFor >= min(max(span/2, leastIdle), enoughIdle) {
		idle := &epitaphv1.Activity{State: api.ActivityIdle, Seconds: int64(idleFor.Seconds())}
		if c.wait.read.After(last.at.Add(-idleFor)) {
			c.wait.describe(idle)
		}
		return idle
	}
	first := samples[slices.IndexFunc(samples, func(s sample) bool { return last.at.Sub(s.at) <= busyOver })]
	if used := millicores(first, last); used >= busyMillicores && last.idleFor < leastIdle {
		return &epitaphv1.Activity{State: api.ActivityBusy, Seconds: int64(last.at.Sub(first.at).Seconds()), Millicores: used}
	}
	return nil
}

// stalled is nil unless a container has thrashed, or been in one uninterruptible sleep, for minutes.
func (c *container) stalled() *epitaphv1.Activity {
	now := c.last().at
	if thrashed := c.thrashing.at(now); thrashed != nil && now.Sub(c.thrashing.began.at) >= stalledAfter {
		return thrashed
	}
	asleepFor := c.wait.read.Sub(c.wait.since)
	if c.wait.sleep == "" || asleepFor < stalledAfter || !c.wait.read.Equal(now) {
		return nil
	}
	asleep := &epitaphv1.Activity{State: api.ActivityIdle, Seconds: int64(asleepFor.Seconds())}
	c.wait.describe(asleep)
	return asleep
}

// Activity says what a container was doing when it was asked to stop, and what it did from then until its end. Each may be nil.
func (s *Sampler) Activity(id string, stopped, ended time.Time) (before, after *epitaphv1.Activity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.containers[id]
	if c == nil {
		return nil, nil
	}
	return c.activity(c.began, stopped), c.activity(stopped, ended)
}

// Present looks at what a running container is doing. Its folder is empty if it is not known.
func (s *Sampler) Present(id string) (_ *epitaphv1.Activity, folder string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.containers[id]
	if c == nil {
		return nil, ""
	}
	now := time.Now()
	if now.Sub(c.wait.read) >= youngInterval {
		c.readWait(s.Root, now)
	}
	return c.activity(c.began, now), c.folder
}
