package agents

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxAcks bounds the acknowledgements that wait for one stream. The agent replays an event whose own is dropped.
	maxAcks = 8192
	// ackDelay gathers them into one message.
	ackDelay = 100 * time.Millisecond
	// maxDelivered bounds the confirmations that wait. One test of both channels needs five.
	maxDelivered = 8
	// goneAfter outlasts any attempt at a panic. That deletes the agent's pod too, and must still hear a node that lives.
	goneAfter = 2 * time.Minute
)

// Session is one stream. It has a goroutine for sending only while it has something to send.
type Session struct {
	Node, BootID string

	pod   types.UID
	ended atomic.Bool

	mu sync.Mutex
	// stream is nil until the agent has had its Welcome.
	stream     epitaphv1.AgentService_ReportServer
	sending    bool
	leads      bool
	acks       []uint64
	challenged bool
	delivered  []string
	keys       *epitaphv1.BootKeys // after the authority has changed
	inquiries  []*inquiry
}

func (s *Session) change(apply func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply()
	if s.stream != nil && !s.sending {
		s.sending = true
		go s.send(s.stream)
	}
}

// send leaves a broken stream's error to its reader.
func (s *Session) send(stream epitaphv1.AgentService_ReportServer) {
	for responses := s.outbox(); len(responses) > 0; responses = s.outbox() {
		for _, response := range responses {
			if s.Ended() || stream.Send(response) != nil {
				return
			}
		}
	}
}

// SendOn begins to send what has waited, and all that is to come.
func (s *Session) SendOn(stream epitaphv1.AgentService_ReportServer) {
	s.change(func() { s.stream = stream })
}

// Ended reports whether the node has a newer stream, or its Node or its agent's pod is gone. Nothing more is then sent, and
// nothing that comes may count.
func (s *Session) Ended() bool { return s.ended.Load() }

// Ack releases an event from the agent's spool.
func (s *Session) Ack(sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.acks) == 0 {
		time.AfterFunc(ackDelay, func() { s.change(func() {}) })
	}
	if len(s.acks) < maxAcks {
		s.acks = append(s.acks, sequence)
	}
}

// outbox takes all that waits to be sent. The sending is over where that is nothing.
func (s *Session) outbox() (responses []*epitaphv1.ReportResponse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(response *epitaphv1.ReportResponse) { responses = append(responses, response) }
	if s.leads {
		add(&epitaphv1.ReportResponse{Kind: &epitaphv1.ReportResponse_Lead{Lead: &epitaphv1.Lead{}}})
	}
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
	s.sending = len(responses) > 0
	s.leads = false
	s.acks = nil
	s.challenged = false
	s.delivered = nil
	s.keys = nil
	return responses
}
