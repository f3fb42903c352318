package announce

import (
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// An owner's first ownEvents deaths of one cause get Events of their own. The rest are added up at the end of
	// each window, until one has none. The windows double from stormWindow to longestWindow, which keeps the sums within an
	// object's rate: 25 Events at once, and then one every 5 minutes.
	ownEvents, stormWindow, longestWindow = 20, time.Minute, 5 * time.Minute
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
		time.AfterFunc(stormWindow, func() { a.sumUp(key, stormWindow) })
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

func (a *Announcer) sumUp(key stormKey, window time.Duration) {
	a.storms.mu.Lock()
	defer a.storms.mu.Unlock()
	s := a.storms.byKind[key]
	if s.merged == 0 {
		delete(a.storms.byKind, key)
		return
	}
	a.warn(&key.owner, key.reason, fmt.Sprintf("%d more of its pods died this way within %.0f min. %s", s.merged, window.Minutes(), s.latest))
	s.merged = 0
	next := min(2*window, longestWindow)
	time.AfterFunc(next, func() { a.sumUp(key, next) })
}
