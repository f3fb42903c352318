// Package usage samples each running container's memory and CPU. It warns of a leak or a stall, tells the story behind an OOM kill, and
// says whether a container works or waits.
package usage

import (
	"context"
	"math"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"epitaph.dev/epitaph/agent/internal/cgroups"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/agent/internal/kube"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// A container is sampled often after its start and after its deletion, and seldom while it is far from its limit.
	youngFor                                 = 2 * time.Minute
	youngInterval, nearInterval, farInterval = 2 * time.Second, 10 * time.Second, 30 * time.Second
	// noise is the change in a cgroup's charge below which its statistics are not read again.
	noise = 128 << 10
	// keepFor is how long a history outlasts its container, for an exit that is read late.
	keepFor = time.Minute
	// warnEvery spaces the warnings about one container.
	warnEvery = 10 * time.Minute
)

// Sampler holds a history for each running container, and for a minute after.
type Sampler struct {
	Root     host.Root
	FindTree func() (cgroups.Tree, error)
	Pods     func() []kube.Pod
	// PodsChanged returns a channel that is closed at their next change.
	PodsChanged func() <-chan struct{}
	Emit        func(*epitaphv1.Event)

	mu         sync.Mutex
	containers map[string]*container // by ID
}

type container struct {
	history
	kube.Container
	pod     kube.Pod
	tree    cgroups.Tree
	folder  string
	charged int64 // when the statistics were last read
	// fresh is when it started, or when its pod's deletion was seen.
	fresh, due                  time.Time
	warnedOfLeak, warnedOfStall time.Time
	limitsOutdated              bool
	wait                        wait
	thrashing                   thrashing
}

// Run samples until the context ends.
func (s *Sampler) Run(ctx context.Context) error {
	for {
		changed := s.PodsChanged()
		s.follow(s.Pods())
		for following := true; following; {
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
				following = false
			case <-time.After(time.Until(s.sampleDue(ctx))):
			}
		}
	}
}

// follow adds the containers that have started.
func (s *Sampler) follow(pods []kube.Pod) {
	tree, err := s.FindTree()
	if err != nil { // the source "exits" reports it
		return
	}
	podFolders := sync.OnceValue(tree.PodFolders)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.containers == nil {
		s.containers = map[string]*container{}
	}
	for _, pod := range pods {
		for _, spec := range pod.Containers {
			c := s.containers[spec.ID]
			if c == nil && spec.Running {
				if folder := cgroups.ContainerFolders(podFolders()[pod.UID])[spec.ID]; folder != "" {
					c = &container{tree: tree, folder: folder, fresh: spec.Started}
					s.containers[spec.ID] = c
				}
			}
			if c != nil {
				if pod.Terminating && !c.pod.Terminating {
					c.fresh, c.due = time.Now(), time.Now()
				}
				c.pod, c.Container = pod, spec
				c.limitsOutdated = true // it may have been resized
			}
		}
	}
}

// sampleDue returns when the next sample is due.
func (s *Sampler) sampleDue(ctx context.Context) (next time.Time) {
	defer watchdog.Turn(ctx, "usage")()
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	next = now.Add(time.Hour)
	for id, c := range s.containers {
		if !now.Before(c.due) {
			if c.sample(now) != nil && now.Sub(c.last().at) > keepFor {
				delete(s.containers, id)
				continue
			}
			if c.waitIsDue(now) {
				c.readWait(s.Root, now)
			}
			if c.last().at.Equal(now) {
				s.warnOfLeak(c, now)
				s.warnOfStall(c, now)
			}
			c.due = timers.Next(c.interval(now))
		}
		if c.due.Before(next) {
			next = c.due
		}
	}
	return next
}

func (c *container) interval(now time.Time) time.Duration {
	switch {
	case now.Sub(c.fresh) < youngFor:
		return youngInterval
	case c.limit > 0 && c.last().bytes > c.limit/2:
		return nearInterval
	}
	return farInterval
}

// sample fails once the container has ended.
func (c *container) sample(now time.Time) error {
	charged, err := c.tree.Charged(c.folder)
	if err != nil {
		return err
	}
	// At the limit the charge stands still, while the cache gives way to whatever grows.
	atLimit := c.limit > 0 && charged > c.limit/10*9
	if max(charged-c.charged, c.charged-charged) >= noise || atLimit {
		memory, err := c.tree.Memory(c.folder)
		if err != nil {
			return err
		}
		if memory.Processes == 0 { // they have all ended, and this is no part of the story
			return nil
		}
		c.memory, c.charged = memory, charged
	}
	if c.limitsOutdated {
		c.readLimits()
	}
	if atLimit {
		c.thrashing.add(stall{now, c.tree.MemoryStall(c.folder)})
	}
	cpu := c.tree.CPU(c.folder)
	taken := sample{at: now, bytes: c.memory.Total(), cpu: cpu.Used, periods: cpu.Periods, throttled: cpu.Throttled}
	taken.idleFor = c.idleFor(taken)
	c.add(taken)
	return nil
}

func (c *container) readLimits() {
	const none = math.MaxInt64 / 2 // cgroup v1 rounds its "no limit" down
	own, ownErr := c.tree.MemoryLimit(c.folder)
	pod, podErr := c.tree.MemoryLimit(filepath.Dir(c.folder))
	if ownErr != nil || podErr != nil {
		return
	}
	c.limitsOutdated = false
	c.limit = 0
	if limit := min(own, pod); limit < none {
		c.limit = limit
		c.highestLimit = max(c.highestLimit, limit)
	}
}

func (s *Sampler) warnOfLeak(c *container, now time.Time) {
	perSecond, left, warn := c.forecast()
	if !warn || now.Sub(c.warnedOfLeak) < warnEvery {
		return
	}
	c.warnedOfLeak = now
	s.Emit(&epitaphv1.Event{
		Time: timestamppb.New(now),
		Pod:  &epitaphv1.PodRef{Uid: c.pod.UID},
		Kind: &epitaphv1.Event_MemoryWarning{MemoryWarning: &epitaphv1.MemoryWarning{
			Container:            c.Name,
			UsedBytes:            c.last().bytes,
			LimitBytes:           c.limit,
			GrowthBytesPerMinute: int64(60 * perSecond),
			TimeLeft:             durationpb.New(left),
		}},
	})
}

func (s *Sampler) warnOfStall(c *container, now time.Time) {
	stalled := c.stalled()
	if stalled == nil || now.Sub(c.warnedOfStall) < warnEvery {
		return
	}
	c.warnedOfStall = now
	s.Emit(&epitaphv1.Event{
		Time: timestamppb.New(now),
		Pod:  &epitaphv1.PodRef{Uid: c.pod.UID},
		Kind: &epitaphv1.Event_StallWarning{StallWarning: &epitaphv1.StallWarning{Container: c.Name, Activity: stalled}},
	})
}
