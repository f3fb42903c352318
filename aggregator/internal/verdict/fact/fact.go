// Package fact finds what else bears on a death, beside its cause. No extractor sees another's fact.
package fact

import (
	"time"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Fact is one thing that bears on a death. Every fact is mentioned.
type Fact struct {
	Detail   Detail
	Strength Strength
	// Age is how long before the end it happened.
	Age time.Duration
	// Blames is whom it points to, if not to the same as the cause. That counts only where its advice does.
	Blames api.Fault
	// Recorded is its part of the record's facts, if it has any.
	Recorded *epitaphv1.Facts
	// Basis is the evidence that only this fact has looked at.
	Basis podstate.Basis `json:"-"`
}

// Strength says what a fact may do to a verdict.
type Strength int

// The strengths.
const (
	// Weak is only mentioned. It is as common in pods that do not die.
	Weak Strength = iota
	// Standing adds its blame and its advice, whichever fact leads.
	Standing
	// Nearby is trouble that the program may have got over, and Stated what it says or shows of itself. They lead only where
	// the kernel has seen nothing firmer, and change no fault.
	Nearby
	Stated
	// Fair leads if no fact is Strong. The fact that leads gives the advice.
	Fair
	Strong
)

// Detail is all that a fact's sentence needs. Each type that embeds detail is one.
type Detail interface{ isDetail() }

type detail struct{}

func (detail) isDetail() {}

// extractors each return a fact or nil. Their order is that of the sentences. Of two facts as strong and as near, the later leads.
var extractors = []func(*evidence.Pod, *cause.Cause) *Fact{
	reclaim,
	suspect,
	possibleSuspect,
	thenRejected,
	belongsToNode,

	loggedError,
	stillInit,
	activity,
	wrongPort,
	failedConnection,

	killedAfterGrace,
	slowStop,
	shutdown,
	obstacleOfStart,
	obstacleOfWait,
	throttling,

	memoryGrowth,
	filesInMemory,
	kernelMemory,
	startedByExec,
	resized,
	heapAtLimit,

	crashSite,
	bystander,
	limitHit,
	nodeFault,
	unhealthyDevice,
	nodeCondition,
	peerDeath,

	foreignReason,
	unseen,
}

// Extract returns a death's facts.
func Extract(p *evidence.Pod, c *cause.Cause) (facts []Fact) {
	for _, extract := range extractors {
		if found := extract(p, c); found != nil {
			facts = append(facts, *found)
		}
	}
	return facts
}

// Find returns the detail of that type, if one of the facts has it.
func Find[D Detail](facts []Fact) (found D, ok bool) {
	for _, f := range facts {
		if found, ok = f.Detail.(D); ok {
			break
		}
	}
	return found, ok
}

// failed holds for a run that failed for a reason that its code leaves open.
func failed(c *cause.Cause) bool {
	open := c.Code == api.ApplicationError || c.Code == api.Crashed || c.Code == api.Unknown
	return c.Code == api.ProbeFailed || open && c.Run.Code() != 0
}

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
