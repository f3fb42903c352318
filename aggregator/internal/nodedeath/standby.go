package nodedeath

import (
	"context"
	"log/slog"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// A standby drops a last gasp that no leader has dealt with in standbyKeepsFor. Until then it reads the record, and
	// relays the last gasp, each standbyInterval.
	standbyKeepsFor = 5 * time.Minute
	standbyInterval = 2 * time.Second
)

// Lead lets the controller write until the context ends. It first reads what earlier leaders have spent and left undone.
func (c *Panics) Lead(ctx context.Context) error {
	retryForever(ctx, slog.Default(), "cannot list the NodeEpitaphs yet", func(ctx context.Context) error {
		return c.Client.EachNodeRecord(ctx, c.resume)
	})
	if ctx.Err() == nil {
		c.term = ctx
		close(c.leading)
	}
	<-ctx.Done()
	return nil
}

func (c *Panics) resume(stored *api.NodeEpitaph) error {
	r := &stored.Record
	c.Fencer.Recall(stored)
	if r.Outcome == api.OutcomePending {
		c.add(gasp{Panic: panicOf(r), arrived: r.Time.Time, resumed: true})
	}
	return nil
}

func (c *Panics) leads() bool {
	select {
	case <-c.leading:
		return true
	default:
		return false
	}
}

func (c *Panics) expired(g gasp) bool {
	return !c.leads() && !g.resumed && time.Since(g.arrived) > standbyKeepsFor
}

// awaitLead holds an attempt back on a standby, and reports whether anything is left to do once it leads. The challenge
// goes on meanwhile: if the leader died too, the node's silence has been established by the time of the election.
func (a *attempt) awaitLead(ctx context.Context) (needed bool, err error) {
	if a.ledAtStart {
		return true, nil
	}
	for {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-a.leading:
			return a.loadRecord(ctx)
		case <-time.After(standbyInterval):
		}
		needed, err := a.loadRecord(ctx)
		if err != nil || !needed || a.expired(a.gasp) {
			return false, err
		}
	}
}
