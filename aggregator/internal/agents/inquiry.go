package agents

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const inquiryTimeout = 10 * time.Second

type inquiry struct {
	*epitaphv1.Inquiry
	sent   bool
	answer chan *epitaphv1.NodeState
}

// TakeFindings passes an answer to whoever asked.
func (s *Session) TakeFindings(findings *epitaphv1.Findings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.inquiries, func(i *inquiry) bool { return i.GetId() == findings.GetId() })
	if i >= 0 && findings.GetState() != nil {
		s.inquiries[i].answer <- findings.GetState()
		s.inquiries = slices.Delete(s.inquiries, i, i+1)
	}
}

// Inquire asks a node's agent for its state, and escapes the answer. It sets the question's ID.
func (s *Sessions) Inquire(ctx context.Context, node string, question *epitaphv1.Inquiry) (*epitaphv1.NodeState, error) {
	var to *Session
	s.with(node, func(a *agent) { to = a.session })
	if to == nil {
		return nil, errors.New("its agent has no stream to this aggregator")
	}
	question.Id = rand.Uint64() //nolint:gosec // it only pairs the answer with its question
	asked := &inquiry{Inquiry: question, answer: make(chan *epitaphv1.NodeState, 1)}
	to.change(func() { to.inquiries = append(to.inquiries, asked) })
	defer to.change(func() { to.inquiries = slices.DeleteFunc(to.inquiries, func(i *inquiry) bool { return i == asked }) })
	select {
	case state := <-asked.answer:
		wire.CleanStrings(state, 1024)
		return state, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(inquiryTimeout):
		return nil, errors.New("its agent has a stream, but does not answer")
	}
}
