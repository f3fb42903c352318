// Package uplink keeps a gRPC stream to each aggregator. All of them get the node's status and may challenge it, and
// the leader gets its events.
package uplink

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/spool"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Uplink sends the spool's events and the node's status, and answers challenges.
type Uplink struct {
	Node, BootID string
	Aggregators  func() []wire.Aggregator
	// Dial opens the stream to one aggregator, until the context ends. See TLSDialer.
	Dial         func(ctx context.Context, address netip.AddrPort) (Stream, error)
	Spool        *spool.Spool
	Status       func() *epitaphv1.Status
	Inspect      func(*epitaphv1.Inquiry) *epitaphv1.NodeState
	PreviousBoot func() *epitaphv1.PreviousBoot // nil where there is nothing to tell
	LastGasp     LastGasp
	Source       sources.Source
}

// LastGasp is the part of the agent that arms the kernel. None of its methods waits.
type LastGasp interface {
	// Welcomed gets the keys of each new stream, and new ones.
	Welcomed(*epitaphv1.BootKeys)
	Delivered(by wire.Aggregator, token string)
	Registration(to wire.Aggregator) *epitaphv1.Registration
	// Changed is closed when a Registration may have changed.
	Changed() <-chan struct{}
}

// Run follows the aggregators until the context ends.
func (u *Uplink) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	var links []*link
	timers.Repeat(ctx, time.Second, func(context.Context) {
		defer watchdog.Turn(ctx, "uplink")()
		wanted := u.Aggregators()
		links = slices.DeleteFunc(links, func(l *link) bool {
			gone := !slices.Contains(wanted, l.to)
			if gone {
				l.end()
			}
			return gone
		})
		for _, to := range wanted {
			if !slices.ContainsFunc(links, func(l *link) bool { return l.to == to }) {
				life, end := context.WithCancel(ctx)
				l := &link{Uplink: u, to: to, end: end, state: errors.New("connecting to " + to.GRPC.String())}
				links = append(links, l)
				running.Go(func() { l.run(life) })
			}
		}
		u.summarize(links)
	})
	return nil
}

// summarize calls the source ok while events reach a leader.
func (u *Uplink) summarize(links []*link) {
	var trouble error
	if len(links) == 0 {
		trouble = errors.New("the aggregator's Service has no ready endpoint")
	}
	for _, l := range links {
		state := l.getState()
		if state == nil {
			u.Source.OK("connected to " + l.to.GRPC.String())
			return
		}
		trouble = errors.Join(trouble, state)
	}
	u.Source.Fail(trouble)
}
