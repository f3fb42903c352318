package ingest

import (
	"sync"
	"time"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxAcks bounds the acknowledgements that wait for one stream. The agent replays an event whose own is dropped.
	maxAcks = 8192
	// ackDelay gathers them into one message.
	ackDelay = 100 * time.Millisecond
	// maxDelivered bounds the confirmations that wait. One test of both channels needs five.
	maxDelivered = 8
)

// session is one stream.
type session struct {
	node, bootID string
	wake         chan struct{} // there is something to send
	replaced     chan struct{}

	mu         sync.Mutex
	acks       []uint64
	challenged bool
	delivered  []string
	keys       *epitaphv1.BootKeys // after the authority has changed
	inquiries  []*inquiry
}

func (s *session) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *session) ack(sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.acks) == 0 {
		time.AfterFunc(ackDelay, func() { s.change(func() {}) })
	}
	if len(s.acks) < maxAcks {
		s.acks = append(s.acks, sequence)
	}
}

// outbox takes all that waits to be sent.
func (s *session) outbox() (responses []*epitaphv1.ReportResponse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(response *epitaphv1.ReportResponse) { responses = append(responses, response) }
	if s.challenged {
		add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Challenge{Challenge: &epitaphv1.Challenge{}}})
	}
	if len(s.acks) > 0 {
		add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Ack{Ack: &epitaphv1.Ack{Sequences: s.acks}}})
	}
	if s.keys != nil {
		add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Keys{Keys: s.keys}})
	}
	for _, token := range s.delivered {
		add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Delivered{Delivered: &epitaphv1.Delivered{Token: token}}})
	}
	for _, i := range s.inquiries {
		if !i.sent {
			i.sent = true
			add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Inquiry{Inquiry: i.Inquiry}})
		}
	}
	s.acks = nil
	s.challenged = false
	s.delivered = nil
	s.keys = nil
	return responses
}

// Sessions knows the agents: one entry for each Node, and one stream for each entry.
type Sessions struct {
	mu    sync.Mutex
	nodes map[string]*agent
}

type agent struct {
	session       *session // nil between streams
	spoolID       string
	published     uint64 // the highest sequence number that has gone to the watchers
	opened, heard time.Time
	coverage      *epitaphv1.Coverage
	// answered is the last sign of life that cannot have been on its way when a kernel died: an answer, or a new stream.
	answered time.Time
}

func (s *Sessions) with(node string, use func(*agent)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.nodes[node]; a != nil {
		use(a)
	}
}

// open takes the time at which the stream arrived. The node may have died during a slow review of its token.
func (s *Sessions) open(node, bootID, spoolID string, arrived time.Time) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes == nil {
		s.nodes = map[string]*agent{}
	}
	if s.nodes[node] == nil {
		s.nodes[node] = &agent{}
	}
	a := s.nodes[node]
	if a.session != nil {
		close(a.session.replaced)
	}
	if a.spoolID != spoolID {
		a.spoolID, a.published = spoolID, 0
	}
	a.session = &session{node: node, bootID: bootID, wake: make(chan struct{}, 1), replaced: make(chan struct{})}
	a.opened = time.Now()
	a.heard = time.Now()
	if arrived.After(a.answered) {
		a.answered = arrived
	}
	return a.session
}

func (s *Sessions) close(ended *session) {
	s.with(ended.node, func(a *agent) {
		if a.session == ended {
			a.session = nil
		}
	})
}

// noteMessage notes a message, which may be an answer.
func (s *Sessions) noteMessage(from *session, answer bool) {
	s.with(from.node, func(a *agent) {
		a.heard = time.Now()
		if answer {
			a.answered = a.heard
		}
	})
}

// isNew reports whether an event comes for the first time, and is no replay.
func (s *Sessions) isNew(from *session, sequence uint64) (first bool) {
	s.with(from.node, func(a *agent) {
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
			close(a.session.replaced)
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
func (s *Sessions) SendKeys(derive func(node, bootID string) *epitaphv1.BootKeys) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.nodes {
		if to := a.session; to != nil {
			to.change(func() { to.keys = derive(to.node, to.bootID) })
		}
	}
}

// StreamingBoot returns the boot ID of a node whose stream has not missed a heartbeat, and otherwise nothing.
func (s *Sessions) StreamingBoot(node string) (bootID string) {
	s.with(node, func(a *agent) {
		if a.session != nil && time.Since(a.heard) < wire.HeartbeatInterval+2*time.Second {
			bootID = a.session.bootID
		}
	})
	return bootID
}

// Synced reports whether a node's stream has been open for long enough to have replayed its spool.
func (s *Sessions) Synced(node string) (synced bool) {
	s.with(node, func(a *agent) { synced = a.session != nil && time.Since(a.opened) > 2*time.Second })
	return synced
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
