// Package cause finds what began a pod's or a container's end. The order of its rules is their only precedence.
package cause

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Cause is what began an end.
type Cause struct {
	Code   api.ReasonCode
	Caller string
	Detail Detail
	// Blames is whom the evidence points to. It is empty where the code says it all.
	Blames api.Fault
	// Cleared says that it was not the pod, although the evidence points to nobody.
	Cleared bool
	// Claimed says that only an Event tells of it, which the pod's owner may have made.
	Claimed bool
	// Routine is a clean completion or a controller's clean-up.
	Routine bool
	// Tentative says that evidence which usually comes within seconds is missing.
	Tentative bool
	Culprit   *api.Culprit
	// Recorded is its part of the record's facts, if it has any.
	Recorded *epitaphv1.Facts

	Stage podstate.Stage
	// Outside says that it stopped the whole pod.
	Outside bool
	// Container is named where the cause is about one. Init says that this is an init container, and no sidecar.
	Container string
	Init      bool
	// Run is empty unless it is about one.
	Run evidence.Run `json:"-"`
	// Basis is the evidence that only this cause has looked at.
	Basis podstate.Basis `json:"-"`
	// Output is what the probe or hook wrote that ended the run. It belongs to the last words.
	Output string `json:"-"`
}

// Detail is all that a cause's sentence needs. Each type that embeds detail is one.
type Detail interface{ isDetail() }

type detail struct{}

func (detail) isDetail() {}

// rule is a row of the table. It has one of these, which returns nil where the rule does not hold.
type rule struct {
	// pod finds what stopped the whole pod, and deletion does so for one that was deleted before it had ended.
	pod, deletion func(*evidence.Pod) *Cause
	// run finds how one run ended, and restart does so only in a pod that lives on.
	run, restart func(evidence.Run) *Cause
}

// rules are tried in turn. The cause that began the end wins, so what Kubernetes did comes before how a container went.
var rules = []rule{
	{pod: remedied},
	{pod: kubeletsStatus},
	{pod: kubeletsEvent},
	{pod: nodeDied},
	{pod: orphaned},
	{pod: manifestRemoved},
	{pod: jobDeadline},
	{deletion: byKueue},
	{deletion: byVolcano},
	{deletion: disrupted},
	{deletion: replaced},
	{deletion: deleted},

	{restart: runDiedWithNode},
	{run: notStarted},
	{run: notExecuted},
	{run: plannedRestart},
	{run: failedCheck},
	{run: shimDied},
	{run: sandboxDied},
	{run: loggedOOMKill},
	{run: killedByOOMDaemon},
	{restart: rebootedAfterDrain},
	{run: stopped},
	{run: oomKilled},
	{run: memoryError},
	{run: outOfCPUTime},
	{run: signalled},
	{run: childOOMKilled},
	{run: childKilled},
	{run: exited},
	{run: byStatus},
}

// Find returns the cause of a pod's end, or of the latest restart in a living one. It returns nil where nothing has died.
func Find(p *evidence.Pod) *Cause {
	outside := ofPod(p)
	switch {
	case outside != nil && p.Over():
		return outside.at(podstate.Ended)
	case outside != nil:
		return outside.at(podstate.Ending)
	case p.Over():
		return ofContainers(p, podstate.Ended)
	case p.Any(evidence.Run.FailsPod):
		return ofContainers(p, podstate.Failing)
	}
	latest := p.LastRestarted()
	if latest.Ended == nil || p.DeletionTimestamp != nil {
		return nil
	}
	return OfRun(latest, podstate.Restarted)
}

func ofPod(p *evidence.Pod) *Cause {
	byDeletion := endedByDeletion(p)
	for _, rule := range rules {
		find := rule.pod
		if rule.deletion != nil && byDeletion {
			find = rule.deletion
		}
		if find == nil {
			continue
		}
		if c := find(p); c != nil {
			c.Outside = true
			return c
		}
	}
	return nil
}

// OfRun says how a run that is over ended, where nothing outside was stopping its pod.
func OfRun(r evidence.Run, stage podstate.Stage) *Cause {
	for _, rule := range rules {
		find := rule.run
		if rule.restart != nil && stage == podstate.Restarted {
			find = rule.restart
		}
		if find == nil {
			continue
		}
		if c := find(r); c != nil {
			return c.of(r).at(stage)
		}
	}
	panic("the last rule holds for every run")
}

func (c *Cause) of(r evidence.Run) *Cause {
	c.Run = r
	c.Container = r.Spec.Name
	c.Init = r.Init && !r.Sidecar()
	return c
}

func (c *Cause) at(stage podstate.Stage) *Cause {
	c.Stage = stage
	return c
}

// Runs returns those that it is about: its own, or else all of the pod's.
func (c *Cause) Runs(p *evidence.Pod) []evidence.Run {
	if c.Run.Started() || c.Stage == podstate.Restarted && c.Run.Spec != nil {
		return []evidence.Run{c.Run}
	}
	return p.Runs
}

// NoFailure is a pod that has finished, with no container that explains it.
type NoFailure struct{ detail }

// ofContainers picks the run that ended the pod: the first that failed, or else the first that did not complete.
func ofContainers(p *evidence.Pod, stage podstate.Stage) *Cause {
	// Where it is not known when a finished pod's deletion began, only the kernel can rule that out as the cause.
	unsure := p.DeletionTimestamp != nil && p.DeletedAt.IsZero() && !p.DeletedLate
	var found []*Cause
	for _, r := range slices.SortedStableFunc(slices.Values(p.Runs), func(a, b evidence.Run) int { return a.Finished().Compare(b.Finished()) }) {
		if r.Sidecar() || !r.Over() { // a sidecar's shutdown is nobody's fault
			continue
		}
		if unsure && r.Exit == nil {
			return nil
		}
		c := OfRun(r, stage)
		if r.Code() != 0 && !r.StatusLost() {
			return c
		}
		found = append(found, c)
	}
	if i := slices.IndexFunc(found, func(c *Cause) bool { return c.Code != api.Completed }); i >= 0 {
		return found[i]
	}
	switch {
	case p.Status.Phase == corev1.PodSucceeded && len(found) > 0:
		return cmp.Or(hiddenCrash(p), found[len(found)-1])
	case wire.Finished(p.Pod):
		return &Cause{Code: api.Unknown, Caller: unknown, Detail: NoFailure{}}
	}
	return nil
}

// The callers that several rules name.
const (
	unknown           = "unknown"
	application       = "application"
	kernel            = "kernel"
	kubelet           = "kubelet"
	runtime           = "runtime"
	jobController     = "job-controller"
	controllerManager = "controller-manager"
)
