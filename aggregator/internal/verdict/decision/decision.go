// Package decision weighs a cause against its facts. Nothing else sets a verdict's fault, or whether a retry can help.
package decision

import (
	"cmp"
	"slices"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Decision is a verdict without its words.
type Decision struct {
	Cause *cause.Cause
	Facts []fact.Fact
	// Lead is the fact that gives the advice, or nil.
	Lead *fact.Fact

	Fault     api.Fault
	Retryable api.Retryable
	Caller    string
	Culprit   *api.Culprit
	Routine   bool
	Tentative bool
	// FreeRetry says that the failure does not count against its Job. RetriesSpent says that it would not, if the Job had any left.
	FreeRetry, RetriesSpent bool
}

// Decide weighs a death's facts.
func Decide(p *evidence.Pod, c *cause.Cause, facts []fact.Fact) Decision {
	d := Decision{Cause: c, Facts: facts, Lead: lead(c, facts), Caller: c.Caller, Culprit: c.Culprit}

	blamed := c.Blames
	if c.Claimed {
		blamed = api.FaultUnknown
		d.Culprit = nil
	}
	for _, f := range facts {
		if f.Strength == fact.Standing {
			blamed = cmp.Or(f.Blames, blamed)
		}
	}
	if d.Lead != nil {
		blamed = cmp.Or(d.Lead.Blames, blamed)
	}
	d.Fault = cmp.Or(blamed, c.Code.Info().Fault)

	_, suspect := fact.Find[fact.Suspect](facts)
	switch {
	case blamed == "":
		d.Retryable = c.Code.Info().Retryable
	case blamed == api.FaultWorkload || suspect:
		d.Retryable = api.RetryableFalse
	case blamed.IsOutside() || c.Cleared && !c.Claimed:
		d.Retryable = api.RetryableTrue
	default:
		d.Retryable = api.RetryableUnknown
	}

	if follows, ok := fact.Find[fact.Follows](facts); ok {
		first := follows.First
		d.Fault = first.Fault
		d.Retryable = first.Retryable
		d.Culprit = &api.Culprit{PodUID: first.UID, PodNamespace: p.Namespace, PodName: first.Name}
	}

	_, goesWithNode := fact.Find[fact.BelongsToNode](facts)
	_, unseen := fact.Find[fact.Unseen](facts)
	d.Routine = c.Routine || goesWithNode || c.Code == api.PlannedRestart && c.Stage == podstate.Restarted
	d.Tentative = unseen || awaitsWords(p, c) && !d.Routine || (c.Tentative || c.Code == api.Unknown) && !goesWithNode
	d.Tentative = d.Tentative || awaitsPeer(p, c)
	if foreign, ok := fact.Find[fact.ForeignReason](facts); ok && slices.Contains(openToTools, c.Code) {
		d.Routine = false
		if !c.Basis.Has(podstate.BasisCaller) { // an annotation is a claim, and the webhook has seen the request
			d.Caller = cmp.Or(foreign.Tool, fact.AnotherTool)
		}
	}

	// Where the verdict cannot tell, a Job's rule on DisruptionTarget still makes the retry free.
	free := d.Retryable == api.RetryableTrue || d.Retryable == api.RetryableUnknown && p.Disruption().Type != ""
	free = free && !d.Routine && c.Stage != podstate.Restarted
	d.FreeRetry = free && !p.RetriesSpent
	d.RetriesSpent = free && p.RetriesSpent
	if d.RetriesSpent {
		d.Retryable = api.RetryableFalse
	}
	return d
}

// awaitsWords holds while last words are on their way that may name the error, or date the last output before a deadline.
func awaitsWords(p *evidence.Pod, c *cause.Cause) bool {
	over := c.Stage == podstate.Ended || c.Stage == podstate.Restarted
	awaited := func(r evidence.Run) bool { return r.Exit.GetWordsFollow() && p.LogTails[r.ID] == nil }
	return over && (!c.Outside || c.Code == api.DeadlineExceeded) && slices.ContainsFunc(c.Runs(p), awaited)
}

// awaitsPeer holds for a controller's pod that has lost a connection, while no death explains that.
func awaitsPeer(p *evidence.Pod, c *cause.Cause) bool {
	broke := func(peer *epitaphv1.LostPeer) bool { return !peer.GetSilent() }
	ownExit := c.Code == api.ApplicationError && c.Stage == podstate.Ended
	return ownExit && p.Tie == nil && podstate.Controller(p.Pod) != nil && slices.ContainsFunc(c.Run.Exit.GetLostPeers(), broke)
}

// openToTools are the codes that another tool's reason can explain.
var openToTools = []api.ReasonCode{api.Deleted, api.EvictedByAPI, api.Unknown}

// lead picks the strongest fact, and of those the nearest. One that would clear the workload must do more: it loses to a crash,
// and to any nearer fact that is at least Fair.
func lead(c *cause.Cause, facts []fact.Fact) (best *fact.Fact) {
	candidates := slices.DeleteFunc(slices.Clone(facts), func(f fact.Fact) bool { return f.Strength < fact.Nearby })
	bystander, ok := fact.Find[fact.Bystander](facts)
	crashed := c.Code == api.Crashed && !c.Blames.IsOutside() || ok && bystander.Crashed()
	for _, f := range candidates {
		nearer := func(other fact.Fact) bool { return other.Age < f.Age && other.Strength >= fact.Fair }
		if f.Blames.IsOutside() && (crashed || slices.ContainsFunc(candidates, nearer)) {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(f.Strength, best.Strength), cmp.Compare(best.Age, f.Age)) >= 0 {
			best = &f
		}
	}
	return best
}
