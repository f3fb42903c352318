package auth

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Share bounds the calls that are under way: those of one holder, and those of all.
type Share struct{ Each, All int }

// Slots bounds one kind of call, so that no caller can take them all. A team's calls count for their namespace, since a
// team can make itself any number of accounts. Calls about the whole cluster count for their user, and have slots that
// no team can take.
type Slots struct {
	teams, cluster Share

	mu   sync.Mutex
	held map[holder]int
}

// NewSlots returns slots that are all free.
func NewSlots(teams, cluster Share) *Slots {
	return &Slots{teams: teams, cluster: cluster, held: map[holder]int{}}
}

// A holder without a name stands for all of its kind.
type holder struct {
	team bool
	name string
}

// Admit is MayWatch for a call that takes a slot. Unless it fails, the caller must release that.
func (r *Reviewer) Admit(ctx context.Context, namespace string, slots *Slots) (release func(), err error) {
	user, err := r.watcher(ctx, namespace)
	if err != nil {
		return nil, err
	}
	if namespace != "" {
		return slots.take(holder{true, "the namespace " + namespace}, slots.teams)
	}
	return slots.take(holder{false, "the user " + user}, slots.cluster)
}

func (s *Slots) take(one holder, share Share) (release func(), err error) {
	all := holder{team: one.team}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.held[one] >= share.Each:
		return nil, status.Errorf(codes.ResourceExhausted, "%s already has %d such calls under way; try again", one.name, share.Each)
	case s.held[all] >= share.All:
		return nil, status.Errorf(codes.ResourceExhausted, "%d such calls are under way; try again", share.All)
	}
	s.held[one]++
	s.held[all]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held[all]--
		s.held[one]--
		if s.held[one] == 0 {
			delete(s.held, one)
		}
	}, nil
}

// Taken counts the calls that are under way.
func (s *Slots) Taken() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held[holder{team: true}] + s.held[holder{team: false}]
}
