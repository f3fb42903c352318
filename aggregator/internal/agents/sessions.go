// Package agents knows each node's stream: whether it works, what it last said of the node, and what waits to be sent on it.
package agents

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Sessions knows the agents: one entry for each Node, and one stream for each entry.
type Sessions struct {
	leads atomic.Bool

	mu         sync.Mutex
	nodes      map[string]*agent
	expectedBy time.Time
}

// NewSessions returns one that knows no agent.
func NewSessions() *Sessions { return &Sessions{nodes: map[string]*agent{}} }

type agent struct {
	session       *Session // nil between streams
	spoolID       string
	published     uint64 // the highest sequence number that has gone to the watchers
	opened, heard time.Time
	coverage      *epitaphv1.Coverage
	// answered is the last sign of life that cannot have been on its way when a kernel died: an answer, or a new stream.
	answered time.Time
	// lags has how long after its own date each of the last few heartbeats came.
	lags []time.Duration
}

func (s *Sessions) with(node string, use func(*agent)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.nodes[node]; a != nil {
		use(a)
	}
}

// Open takes the time at which the stream arrived. The node may have died during a slow review of its token.
func (s *Sessions) Open(pod types.UID, hello *epitaphv1.Hello, arrived time.Time) *Session {
	node, spoolID := hello.GetNode(), hello.GetSpoolId()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[node] == nil {
		s.nodes[node] = &agent{}
	}
	a := s.nodes[node]
	if a.session != nil {
		a.session.ended.Store(true)
	}
	if a.spoolID != spoolID {
		a.spoolID, a.published = spoolID, 0
	}
	a.session = &Session{Node: node, BootID: hello.GetBootId(), pod: pod, leads: s.leads.Load()}
	a.opened = time.Now()
	a.heard = time.Now()
	if arrived.After(a.answered) {
		a.answered = arrived
	}
	return a.session
}

// Close notes the end of a stream.
func (s *Sessions) Close(ended *Session) {
	ended.ended.Store(true)
	s.with(ended.Node, func(a *agent) {
		if a.session == ended {
			a.session = nil
		}
	})
}

// NoteMessage notes a message, which may be an answer.
func (s *Sessions) NoteMessage(from *Session, answer bool) {
	s.with(from.Node, func(a *agent) {
		a.heard = time.Now()
		if answer {
			a.answered = a.heard
		}
	})
}

// IsNew reports whether an event comes for the first time, and is no replay.
func (s *Sessions) IsNew(from *Session, sequence uint64) (first bool) {
	s.with(from.Node, func(a *agent) {
		first = a.session == from && sequence > a.published
		if first {
			a.published = sequence
		}
	})
	return first
}

// Forget ends a deleted Node's stream, and drops its entry.
func (s *Sessions) Forget(node string) {
	s.with(node, func(a *agent) {
		if a.session != nil {
			a.session.ended.Store(true)
		}
		delete(s.nodes, node)
	})
}

// Challenge asks the node's agent for a sign of life, if it has a stream.
func (s *Sessions) Challenge(node string) {
	s.with(node, func(a *agent) {
		if a.session != nil {
			a.session.change(func() { a.session.challenged = true })
		}
	})
}

// AnsweredSince reports whether the node's agent has answered a challenge, or opened a stream, since then.
func (s *Sessions) AnsweredSince(node string, since time.Time) (answered bool) {
	s.with(node, func(a *agent) { answered = a.answered.After(since) })
	return answered
}

// Delivered tells the node's agent that its test has come.
func (s *Sessions) Delivered(node, token string) {
	s.with(node, func(a *agent) {
		if to := a.session; to != nil {
			to.change(func() { to.delivered = append(to.delivered[max(len(to.delivered)+1-maxDelivered, 0):], token) })
		}
	})
}

// SendKeys gives every agent new keys.
func (s *Sessions) SendKeys(root certs.Root) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.nodes {
		if to := a.session; to != nil {
			to.change(func() { to.keys = root.BootKeys(to.Node, to.BootID) })
		}
	}
}

// StreamingBoot returns the boot ID of a node whose stream has not missed a heartbeat, and otherwise nothing.
func (s *Sessions) StreamingBoot(node string) (bootID string) {
	s.with(node, func(a *agent) {
		if a.session != nil && time.Since(a.heard) < wire.HeartbeatInterval+2*time.Second {
			bootID = a.session.BootID
		}
	})
	return bootID
}

// Lead tells every agent, now and later, that this aggregator takes events. The agents will have connected by that time, if
// they ever do.
func (s *Sessions) Lead(expectedBy time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expectedBy = expectedBy
	s.leads.Store(true)
	for _, a := range s.nodes {
		if to := a.session; to != nil {
			a.opened = time.Now()
			to.change(func() { to.leads = true })
		}
	}
}

// Leads reports whether Lead has been called.
func (s *Sessions) Leads() bool { return s.leads.Load() }

// AgentGone ends the stream of an agent whose pod has been deleted, after goneAfter.
func (s *Sessions) AgentGone(pod types.UID) {
	time.AfterFunc(goneAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, a := range s.nodes {
			if a.session != nil && a.session.pod == pod {
				a.session.ended.Store(true)
				a.session = nil
			}
		}
	})
}

// Synced reports whether a node's agent has had its chance to tell this leader what it knows: its stream has been open
// for long enough to have replayed its spool, or it is overdue.
func (s *Sessions) Synced(node string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.nodes[node]
	return time.Now().After(s.expectedBy) || a != nil && a.session != nil && time.Since(a.opened) > 2*time.Second
}

// Connected counts the streams.
func (s *Sessions) Connected() int { return s.count(func(*agent) bool { return true }) }

func (s *Sessions) count(want func(*agent) bool) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.nodes {
		if a.session != nil && want(a) {
			count++
		}
	}
	return count
}
