package evidence

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// Pod is a pod with its evidence.
type Pod struct {
	*corev1.Pod
	Evidence
	// Runs has the present run of each container that has a status, init containers first.
	Runs []Run
}

// Join finds each container's exit.
func Join(pod *corev1.Pod, e Evidence) *Pod {
	p := &Pod{Pod: pod, Evidence: e}
	p.addRuns(pod.Spec.InitContainers, pod.Status.InitContainerStatuses, true)
	p.addRuns(pod.Spec.Containers, pod.Status.ContainerStatuses, false)
	return p
}

func (p *Pod) addRuns(specs []corev1.Container, statuses []corev1.ContainerStatus, init bool) {
	for i := range specs {
		j := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == specs[i].Name })
		if j < 0 {
			continue
		}
		r := Run{Pod: p, Spec: &specs[i], Status: &statuses[j], Init: init, index: len(p.Runs)}
		if r.Status.State.Waiting == nil {
			r = r.With(cmp.Or(podstate.RuntimeID(r.Status.ContainerID), p.LostIDs[r.Spec.Name]), r.Status.State.Terminated)
		}
		p.Runs = append(p.Runs, r)
	}
}

// Any reports whether some present run satisfies want.
func (p *Pod) Any(want func(Run) bool) bool { return slices.ContainsFunc(p.Runs, want) }

// Over reports whether the pod has finished, or is gone.
func (p *Pod) Over() bool { return wire.Finished(p.Pod) || p.Gone }

// DeletedAlive reports whether its deletion was asked for before it had finished, as far as is known.
func (p *Pod) DeletedAlive() bool { return (p.DeletionTimestamp != nil || p.Gone) && !p.DeletedLate }

// Disruption returns the condition DisruptionTarget. It is empty unless that is true.
func (p *Pod) Disruption() corev1.PodCondition {
	if c := podstate.Condition(p.Pod, corev1.DisruptionTarget); c.Status == corev1.ConditionTrue {
		return c
	}
	return corev1.PodCondition{}
}

// EndedBefore reports whether the pod had met its end, or was sure to, before something outside began to stop it at that time.
func (p *Pod) EndedBefore(at time.Time) bool {
	all := len(p.Runs) > 0
	for _, r := range p.Runs {
		if r.Sidecar() {
			continue
		}
		alone := r.endedAlone(at)
		if alone && r.FailsPod() {
			return true
		}
		all = all && alone
	}
	return all
}

// End dates a pod whose containers do not, such as one that was evicted or rejected. For an end that was not seen, that
// is the last change that Kubernetes made to its status.
func (p *Pod) End() time.Time {
	if !p.EndSeen.IsZero() || !wire.Finished(p.Pod) {
		return Later(p.EndSeen, p.DeletedAt)
	}
	last := p.DeletedAt
	if p.Status.StartTime != nil {
		last = Later(last, p.Status.StartTime.Time)
	}
	for _, condition := range p.Status.Conditions {
		if !api.IsOurCondition(condition.Type) {
			last = Later(last, condition.LastTransitionTime.Time)
		}
	}
	return cmp.Or(last, p.CreationTimestamp.Time)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// LastRestarted returns the latest run that has been or will be restarted, or an empty one. Where one container's exit has
// restarted them all, it is that container's.
func (p *Pod) LastRestarted() (latest Run) {
	rank := func(r Run) time.Time {
		if r.RestartedWithAll() {
			return time.Time{}
		}
		return r.Ended.FinishedAt.Time
	}
	for _, r := range p.Runs {
		if !r.EndedInRestart() {
			r = r.Previous()
		}
		if r.Ended != nil && (latest.Ended == nil || rank(r).After(rank(latest))) {
			latest = r
		}
	}
	return latest
}

// Culprit tells of another pod no more than the readers of this one's namespace may know.
func (p *Pod) Culprit(n Neighbor) Culprit {
	culprit := Culprit{Culprit: api.Culprit{PodUID: types.UID(n.UID)}}
	culprit.Hidden = n.Name != "" && n.Namespace != p.Namespace && !p.NameNeighbors
	if n.Name != "" && !culprit.Hidden {
		culprit.PodNamespace = n.Namespace
		culprit.PodName = n.Name
	}
	return culprit
}

// Culprit is a pod that ended another.
type Culprit struct {
	api.Culprit
	// Hidden says that it has no name here because it is in another namespace.
	Hidden bool
}

// Basis names the kinds of evidence at hand for those runs, whether or not a verdict used them: it must only grow as evidence comes.
func (p *Pod) Basis(runs []Run) (basis podstate.Basis) {
	have := func(kind podstate.EvidenceKind, there bool) {
		if there {
			basis = append(basis, kind)
		}
	}
	for _, r := range runs {
		have(podstate.BasisExit(r.index), r.Exit != nil)
		have(podstate.BasisOOM(r.index), r.LoggedOOM() != nil)
		have(podstate.BasisSandbox, r.SandboxExit() != nil)
	}
	have(podstate.BasisOverrun, len(p.Overruns) > 0)
	have(podstate.BasisShare, len(p.Shares) > 0)
	have(podstate.BasisImagesRemoved, len(p.Shares) > 0 && p.ImagesRemoved)
	have(podstate.BasisJob, p.Job != nil)
	if p.DeletionTimestamp != nil {
		have(podstate.BasisNodeEmptied, Emptier(p.Node) != "")
		have(podstate.BasisOwnNode, p.Node != nil && podstate.BelongsToNode(p.Pod))
		have(podstate.BasisTaint, hasEvictingTaint(p.Node))
		have(podstate.BasisJobShrunk, p.JobShrank())
	}
	for _, event := range p.Events {
		have(podstate.BasisEvent(event.Reason), slices.Contains(eventReasons, event.Reason))
		have(podstate.BasisEvent(Descheduled), event.Action == Descheduled)
		have(podstate.BasisRejection, IsRejection(event.Reason))
	}
	return basis
}
