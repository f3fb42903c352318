package announce

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// An owner's first ownEvents deaths of one cause get Events of their own. The rest are added up once every stormWindow,
	// until a window has none. That leaves the sums a part of the 25 Events that an object may get at once.
	ownEvents, stormWindow = 20, time.Minute
	// Beyond maxStorms owners and causes, nothing is merged.
	maxStorms = 10_000
)

// storms counts recent deaths. The zero value is ready.
type storms struct {
	mu     sync.Mutex
	byKind map[stormKey]*storm
}

type stormKey struct {
	owner  corev1.ObjectReference
	reason string
}

type storm struct {
	told, merged int
	latest       string
}

// merges reports whether a death is left to its owner's next sum.
func (a *Announcer) merges(key stormKey, message string) bool {
	a.storms.mu.Lock()
	defer a.storms.mu.Unlock()
	s := a.storms.byKind[key]
	if s == nil {
		if len(a.storms.byKind) >= maxStorms {
			return false
		}
		if a.storms.byKind == nil {
			a.storms.byKind = map[stormKey]*storm{}
		}
		s = &storm{}
		a.storms.byKind[key] = s
		time.AfterFunc(stormWindow, func() { a.sumUp(key) })
	}
	if s.told < ownEvents {
		s.told++
		return false
	}
	s.merged++
	s.latest = message
	a.Events.dropped.WithLabelValues(droppedMerged).Inc()
	return true
}

func (a *Announcer) sumUp(key stormKey) {
	a.storms.mu.Lock()
	defer a.storms.mu.Unlock()
	s := a.storms.byKind[key]
	if s.merged == 0 {
		delete(a.storms.byKind, key)
		return
	}
	a.warn(&key.owner, key.reason, fmt.Sprintf("%d more of its pods died this way within a minute. %s", s.merged, s.latest))
	s.merged = 0
	time.AfterFunc(stormWindow, func() { a.sumUp(key) })
}
