package fact

import (
	"slices"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// Where the word on a death comes from.
type (
	// ForeignReason is what another tool wrote under Titus's keys. Tool may be empty.
	ForeignReason struct {
		detail
		Tool, Reason string
	}
	// Unseen says that a container ran, and no agent saw its end.
	Unseen struct{ detail }
)

func foreignReason(p *evidence.Pod, c *cause.Cause) *Fact {
	reason := podstate.ForeignReason(p.Pod)
	if reason == "" || c.Stage != podstate.Ended {
		return nil
	}
	return &Fact{Detail: ForeignReason{Tool: p.Annotations[api.TitusPodCallerAnnotation], Reason: reason}}
}

func unseen(p *evidence.Pod, c *cause.Cause) *Fact {
	_, withNode := c.NodeDeath()
	needsNoAgent := withNode || c.Code == api.Remedied || c.Code == api.StartError || c.Code == api.StorageLimitExceeded && len(p.Overruns) > 0
	runs := c.Runs(p)
	var due bool
	switch c.Stage {
	case podstate.Ended:
		due = slices.ContainsFunc(runs, evidence.Run.Started)
	case podstate.Restarted:
		due = c.Code != api.NodeRebooted && c.Code != api.PlannedRestart
	default:
	}
	if !due || needsNoAgent || slices.ContainsFunc(runs, evidence.Run.SeenByAgent) {
		return nil
	}
	return &Fact{Detail: Unseen{}}
}

// AnotherTool is the caller of a ForeignReason that names none.
const AnotherTool = "Another tool"
