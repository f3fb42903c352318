package verdict

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

const apiOnlySentence = "No agent saw the end, so this comes from the API alone."

func (v *Verdict) setAPIOnly() {
	v.add(apiOnlySentence)
	v.apiOnly = true
	v.Tentative = true
}

// Judge returns the verdict on a pod's end, or on the latest restart in a living one.
func Judge(pod *corev1.Pod, e Evidence) (Verdict, bool) {
	runs := lastRuns(pod, e)
	ended := wire.Finished(pod) || e.Gone

	// The cause that began the end wins, so what Kubernetes did comes before how a container went.
	v, caused := byKubernetes(pod, e, runs)
	ok := caused
	switch {
	case caused:
		v.Stage = Ending
		v.addReclaim(e.Node)
		v.excuseWithNode(pod, e.Node)
		if ended {
			v.addKillAfterGrace(runs, e)
			v.addNeverRan(pod, e, runs)
		}
	case ended || slices.ContainsFunc(runs, run.failsPod):
		v, ok = byContainers(pod, e, runs)
		v.Stage = Failing
		v.OthersRun = slices.ContainsFunc(runs, func(r run) bool { return r.id != "" && !r.over() && !r.sidecar() })
	default:
		return lastRestart(pod, e)
	}
	v.subject = string(pod.UID)
	v.basis = v.basisWith(e.basis(pod, runs))
	if ended {
		v.Stage = Ended
		v.basis = append(v.basis, basisEnded)
		v.finalize(pod, e, runs)
		v.addLastWords(runs, e)
	}
	return v, ok
}

// byKubernetes tries the causes outside a pod's containers, in their order of precedence.
func byKubernetes(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	for _, rule := range []func(*corev1.Pod, Evidence, []run) (Verdict, bool){byRemedy, byKubelet, byNodeDeath, byControlPlane} {
		if v, ok := rule(pod, e, runs); ok {
			return v, true
		}
	}
	return Verdict{}, false
}

// basisWith leaves the other evidence out of a node's death, which does not rest on it.
func (v *Verdict) basisWith(evidence []string) []string {
	if v.withNode {
		return append(v.basis, basisDeath)
	}
	return append(v.basis, evidence...)
}

func (v *Verdict) finalize(pod *corev1.Pod, e Evidence, runs []run) {
	if reason := podstate.ForeignReason(pod); reason != "" {
		caller := text.Clean(cmp.Or(pod.Annotations[api.TitusPodCallerAnnotation], "Another tool"), 128)
		v.add(`%s gave the reason "%s".`, caller, text.Clean(reason, 300))
		if v.Code == api.Deleted || v.Code == api.EvictedByAPI || v.Code == api.Unknown {
			v.Routine = false
			if !slices.Contains(v.basis, basisCaller) { // an annotation is a claim, and the webhook has seen the request
				v.Caller = caller
			}
		}
	}
	ran := false
	dated := len(runs) > 0
	seen := v.withNode || v.Code == api.Remedied || v.Code == api.StorageLimitExceeded && len(e.Overruns) > 0
	for _, r := range runs {
		if v.Run != "" && r.id != v.Run {
			continue
		}
		ran = ran || r.id != ""
		seen = seen || r.seenByAgent(e)
		dated = dated && r.ended != nil && !r.ended.FinishedAt.IsZero()
		if r.ended != nil {
			v.Time = later(v.Time, r.ended.FinishedAt.Time)
		}
	}
	if !dated && (!v.withNode || v.Time.IsZero()) {
		v.Time = later(v.Time, endOf(pod, e))
	}
	if v.Run == "" && !v.withNode { // a pod that waited in a back-off ended with its deletion, not with its last crash
		v.Time = later(v.Time, e.DeletedAt)
	}
	if ran && !seen && v.Code != api.StartError {
		v.setAPIOnly()
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// endOf dates a pod whose containers do not, such as one that was evicted or rejected. For an end that was not seen, that
// is the last change that Kubernetes made to its status.
func endOf(pod *corev1.Pod, e Evidence) time.Time {
	if !e.EndSeen.IsZero() || !wire.Finished(pod) {
		return later(e.EndSeen, e.DeletedAt)
	}
	last := e.DeletedAt
	if pod.Status.StartTime != nil {
		last = later(last, pod.Status.StartTime.Time)
	}
	for _, condition := range pod.Status.Conditions {
		if !api.IsOurCondition(condition.Type) {
			last = later(last, condition.LastTransitionTime.Time)
		}
	}
	if last.IsZero() {
		return pod.CreationTimestamp.Time
	}
	return last
}

// byContainers judges a pod that nothing outside it stopped.
func byContainers(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	// Where it is not known when a finished pod's deletion began, only the kernel can rule that out as the cause.
	unsure := pod.DeletionTimestamp != nil && e.DeletedAt.IsZero() && !e.DeletedLate
	var found []Verdict
	for _, r := range slices.SortedStableFunc(slices.Values(runs), func(a, b run) int { return a.finished().Compare(b.finished()) }) {
		if r.sidecar() || !r.over() { // a sidecar's shutdown is nobody's fault
			continue
		}
		if unsure && r.exit == nil {
			return Verdict{}, false
		}
		v := r.judge(e)
		if r.code() != 0 && !r.statusLost() {
			return v, true
		}
		found = append(found, v)
	}
	if i := slices.IndexFunc(found, func(v Verdict) bool { return v.Code != api.Completed }); i >= 0 {
		return found[i], true
	}
	if pod.Status.Phase == corev1.PodSucceeded && len(found) > 0 {
		v := found[len(found)-1]
		v.addHiddenCrash(runs)
		return v, true
	}
	return newVerdict(api.Unknown, "unknown", "The pod ended, and its status names no container that failed."), wire.Finished(pod)
}

// endedFirst reports whether the pod had met its end, or was sure to, before something outside began to stop it at that time.
func endedFirst(runs []run, e Evidence, at time.Time) bool {
	all := len(runs) > 0
	for _, r := range runs {
		if r.sidecar() {
			continue
		}
		alone := r.endedAlone(e, at)
		if alone && r.failsPod() {
			return true
		}
		all = all && alone
	}
	return all
}

// Need says whether a later verdict on a pod may depend on one container's exit.
type Need int

// The needs.
const (
	// Unlisted is an exit that the status does not mention: a sandbox's, or one that the kubelet has yet to report.
	Unlisted Need = iota
	// Needed is the exit of a container that the status shows running, or that the pod's last verdict will be about.
	Needed
	// Used is an exit that Judge has already taken into account.
	Used
)

// NeedFor tells what the pod's present state means for the exit of the container with that ID.
func NeedFor(pod *corev1.Pod, e Evidence, id string) Need {
	if wire.Finished(pod) || e.Gone {
		return Used
	}
	runs := lastRuns(pod, e)
	keepsPodAlive := func(r run) bool { return !r.sidecar() && (!r.over() || r.restarts()) }
	goesOn := pod.DeletionTimestamp == nil && slices.ContainsFunc(runs, keepsPodAlive)
	for _, r := range runs {
		last := r.status.LastTerminationState.Terminated
		switch {
		case last != nil && runtimeID(last.ContainerID) == id, r.id == id && r.ended != nil && goesOn && !r.failsPod():
			return Used
		case r.id == id:
			return Needed
		}
	}
	return Unlisted
}

// NeedForOOM is NeedFor for an OOM kill that no exit tells of. It is Unlisted while the status shows no end that it explains.
func NeedForOOM(pod *corev1.Pod, e Evidence, oom OOM) Need {
	childOnly := oom.GetSource() == "ebpf" && pod.Spec.RuntimeClassName == nil
	if childOnly || wire.Finished(pod) || e.Gone {
		return Used
	}
	for _, present := range lastRuns(pod, e) {
		for _, r := range []run{present, present.previous(e)} {
			if explains := r.loggedOOM(e); explains != nil && *explains == oom {
				return NeedFor(pod, e, r.id)
			}
		}
	}
	return Unlisted
}
