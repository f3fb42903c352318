// Package verdict says why a pod or a container ended. It is a pure function in five steps, each a package of its own:
// evidence is joined to the pod, a table of rules gives the cause, extractors give the facts, decision weighs them, and
// wording writes the sentences. This package runs the steps, and gives the forms in which a verdict is stored.
package verdict

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const maxCallerBytes = 128

// Verdict says why a pod ended or will end, or why a container did in a pod that lives on. Nothing changes one.
type Verdict struct {
	// StoredVerdict is the part that the pod's status keeps.
	podstate.StoredVerdict
	Stage   podstate.Stage
	Advice  string
	Culprit *api.Culprit
	// Facts is nil where there are none.
	Facts *epitaphv1.Facts
	// LastWords, if any, are for the readers of the namespace's logs alone.
	LastWords *api.LastWords
	// Container and Run name the container, and its ID, where the verdict is about one.
	Container, Run string
	Time           time.Time
	// End may tie it to other deaths, or is nil.
	End *evidence.End

	// Tentative says that evidence which usually comes within seconds is missing.
	Tentative bool
	// FreeRetry says that the failure does not count against its Job, and so takes one of the Job's free retries.
	FreeRetry bool
	// IgnoredByJob says that the Job's policy makes use of that.
	IgnoredByJob bool
	// Fenced says that the handling of its node's panic stores this verdict.
	Fenced bool
	// OthersRun says that a Failing pod has other containers to wait for.
	OthersRun bool

	// apiOnly says that a container ran, and no agent saw its end.
	apiOnly bool
	// exceeded is nil unless it died of a limit of its own.
	exceeded *api.Exceeded
}

// Judge returns the verdict on a pod's end, or on the latest restart in a living one.
func Judge(pod *corev1.Pod, e evidence.Evidence) (Verdict, bool) {
	p := evidence.Join(pod, e)
	c := cause.Find(p)
	if c == nil {
		return Verdict{}, false
	}
	return build(p, c, basisOf(p, c), endOf(p, c)), true
}

// NodeDeath is the verdict on a pod that is known to have died with the node in its evidence. With restart, it may yet live on.
func NodeDeath(pod *corev1.Pod, e evidence.Evidence, restart bool) Verdict {
	stage := podstate.Ended
	if restart {
		stage = podstate.Restarted
	}
	p := evidence.Join(pod, e)
	return build(p, cause.OfNode(p, stage), nil, e.Death.Time.Time)
}

// Remedy is the verdict on a pod that Epitaph is about to evict.
func Remedy(pod *corev1.Pod, why cause.Remedy) Verdict {
	return build(evidence.Join(pod, evidence.Evidence{}), cause.OfRemedy(why), nil, time.Time{})
}

func decide(p *evidence.Pod, c *cause.Cause) decision.Decision {
	return decision.Decide(p, c, fact.Extract(p, c))
}

// build takes the evidence that was at hand, beside what the cause and the facts have looked at.
func build(p *evidence.Pod, c *cause.Cause, basis podstate.Basis, end time.Time) Verdict {
	d := decide(p, c)
	reason, advice := wording.Verdict(d)
	lastWords, hadLog := lastWordsOf(p, d)
	death, _ := c.NodeDeath()
	_, apiOnly := fact.Find[fact.Unseen](d.Facts)

	basis = append(basis, c.Basis...)
	for _, f := range d.Facts {
		basis = append(basis, f.Basis...)
	}
	if hadLog {
		basis = append(basis, podstate.BasisLog)
	}
	if d.RetriesSpent {
		basis = append(basis, podstate.BasisRetriesSpent)
	}
	slices.Sort(basis)

	return Verdict{
		StoredVerdict: podstate.StoredVerdict{
			Restart: c.Stage == podstate.Restarted, Code: c.Code, Reason: reason, Caller: text.Clean(d.Caller, maxCallerBytes),
			Retryable: d.Retryable, Fault: d.Fault, Routine: d.Routine,
			Subject: subjectOf(p, c), Basis: slices.Compact(basis), Digest: digestOf(d), Restarts: countRestarts(p, c),
		},
		Stage: c.Stage, Advice: advice, Culprit: d.Culprit, Facts: recorded(d), LastWords: lastWords,
		Container: c.Container, Run: c.Run.ID, Time: cmp.Or(end, p.Now), End: peerEnd(p, d), IgnoredByJob: ignoredByJob(p, d),
		Tentative: d.Tentative, FreeRetry: d.FreeRetry, Fenced: death.Fenced, apiOnly: apiOnly, exceeded: exceeded(p, d),
		OthersRun: c.Stage == podstate.Failing && p.Any(stillWorks),
	}
}

func stillWorks(r evidence.Run) bool { return r.Started() && !r.Over() && !r.Sidecar() }

// basisOf leaves the other evidence out of a node's death, which does not rest on it.
func basisOf(p *evidence.Pod, c *cause.Cause) podstate.Basis {
	runs := p.Runs
	if c.Stage == podstate.Restarted {
		runs = []evidence.Run{c.Run}
	}
	basis := podstate.Basis{podstate.BasisNodeDeath}
	if _, withNode := c.NodeDeath(); !withNode {
		basis = p.Basis(runs)
	}
	switch {
	case c.Stage == podstate.Ended:
		return append(basis, podstate.BasisEnded)
	case c.Stage == podstate.Restarted && c.Run.EndLost():
		return append(basis, podstate.BasisLost)
	}
	return basis
}

// endOf is zero where nothing dates the end.
func endOf(p *evidence.Pod, c *cause.Cause) time.Time {
	death, withNode := c.NodeDeath()
	end := death.Time()
	if c.Stage == podstate.Restarted {
		end = c.Run.Ended.FinishedAt.Time
		if next := c.Run.Status.State.Running; end.IsZero() && next != nil {
			end = next.StartedAt.Time
		}
	}
	if c.Stage != podstate.Ended {
		return end
	}
	runs := c.Runs(p)
	dated := len(runs) > 0
	for _, r := range runs {
		if r.Ended != nil {
			end = evidence.Later(end, r.Ended.FinishedAt.Time)
		}
		dated = dated && r.Ended != nil && !r.Ended.FinishedAt.IsZero()
	}
	if !dated && (!withNode || end.IsZero()) {
		end = evidence.Later(end, p.End())
	}
	if !c.Run.Started() && !withNode { // a pod that waited in a back-off ended with its deletion, not with its last crash
		end = evidence.Later(end, p.DeletedAt)
	}
	return end
}

// subjectOf tells one death from the next. An ID that only the history has will not do, since a later look without that must
// find the same subject.
func subjectOf(p *evidence.Pod, c *cause.Cause) string {
	if c.Stage != podstate.Restarted || c.Run.Ended == nil {
		return string(p.UID)
	}
	return cmp.Or(podstate.ShortID(podstate.RuntimeID(c.Run.Ended.ContainerID)), c.Container)
}

// digestOf differs for two decisions whose words could differ.
func digestOf(d decision.Decision) string {
	hash := fnv.New64a()
	_ = json.NewEncoder(hash).Encode(d) // it has no field that can fail
	fmt.Fprintf(hash, "%T", d.Cause.Detail)
	for _, f := range d.Facts {
		fmt.Fprintf(hash, "%T", f.Detail)
	}
	return strconv.FormatUint(hash.Sum64(), 36)
}

func recorded(d decision.Decision) *epitaphv1.Facts {
	all := &epitaphv1.Facts{}
	proto.Merge(all, d.Cause.Recorded)
	for _, f := range d.Facts {
		proto.Merge(all, f.Recorded)
	}
	if proto.Size(all) == 0 {
		return nil
	}
	return all
}
