package verdict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// A stored verdict's basis keeps an aggregator that has less evidence, because it has restarted or because Events have
// expired, from replacing a good verdict with a poorer one. Supersedes knows these parts of it.
const (
	basisEnded = podstate.BasisEnded
	basisPanic = "panic"
	basisLost  = "lost"
	basisDeath = "node-death"
	// basisCaller says that the by-caller annotation holds a user's name.
	basisCaller = "caller"
	// basisLog says that the end of a container's log was at hand.
	basisLog = "log"
	// basisRecord says that the verdict was copied from the pod's record, and its evidence is no longer known.
	basisRecord = "record"
)

// Stored is the verdict as it is kept in its pod's status.
func (v Verdict) Stored() podstate.StoredVerdict {
	return podstate.StoredVerdict{
		Restart: v.Stage == Restarted, Code: v.Code, Reason: v.Reason, Caller: v.Caller, Retryable: v.Retryable,
		Fault: v.Fault, Routine: v.Routine, Subject: v.subject, Basis: v.basis, Restarts: v.restartCount,
	}
}

// Predecessor returns the verdict on a pod that this one would replace. It is empty where there is none.
func (v Verdict) Predecessor(pod *corev1.Pod) podstate.StoredVerdict {
	read := podstate.EndVerdict
	if v.Stage == Restarted {
		read = podstate.RestartVerdict
	}
	stored, _ := read(pod)
	return stored
}

// Annotations are the verdict as its pod shows it to others. Another tool's reason under Titus's keys stays.
func (v Verdict) Annotations(pod *corev1.Pod, titus bool) map[string]string {
	if v.Stage == Restarted {
		return map[string]string{api.RestartReasonAnnotation: v.Reason, api.RestartCodeAnnotation: string(v.Code)}
	}
	annotations := map[string]string{api.PodReasonAnnotation: v.Reason}
	annotations[api.PodCodeAnnotation] = string(v.Code)
	annotations[api.PodCallerAnnotation] = v.Caller
	annotations[api.PodRetryableAnnotation] = string(v.Retryable)
	if titus && v.Code != api.Completed && podstate.ForeignReason(pod) == "" {
		annotations[api.TitusPodReasonAnnotation] = v.Reason
		annotations[api.TitusPodCallerAnnotation] = v.Caller
		if code := v.Code.Info().TitusCode; code != "" {
			annotations[api.TitusPodCodeAnnotation] = code
		}
	}
	return annotations
}

// Supersedes reports whether the verdict should replace an earlier one: it is about another death, or it says something
// else on no less evidence. So evidence may come in any order, and the last verdict is the same.
func (v Verdict) Supersedes(earlier podstate.StoredVerdict) bool {
	stored := earlier.Basis
	switch {
	case earlier.Restart != (v.Stage == Restarted):
		return true
	case slices.Contains(stored, basisPanic) && slices.Contains(v.basis, basisLost):
		return false // the panic is how the container was lost
	case earlier.Subject != v.subject:
		return true
	case slices.Contains(stored, basisPanic):
		return false
	case slices.Contains(v.basis, basisDeath) && !slices.Contains(stored, basisDeath):
		return true
	case slices.Contains(v.basis, basisPanic), slices.Contains(v.basis, basisEnded) && !slices.Contains(stored, basisEnded):
		return true
	}
	poorer := slices.ContainsFunc(stored, func(part string) bool { return !slices.Contains(v.basis, part) })
	newWords := slices.Contains(v.basis, basisLog) && !slices.Contains(stored, basisLog)
	uncounted := v.restartCount > earlier.Restarts // another container's, in the same second or reported late
	return !poorer && (v.Reason != earlier.Reason || newWords || uncounted)
}

// storedCaller returns the user whom an earlier verdict on this pod has named, perhaps under another leader.
func storedCaller(pod *corev1.Pod) string {
	if stored, _ := podstate.EndVerdict(pod); slices.Contains(stored.Basis, basisCaller) {
		return stored.Caller
	}
	return ""
}

// Recorded returns the verdict in a pod's record, if that is about the same death and this one is no better. The record may be nil.
func (v Verdict) Recorded(r *api.PodRecord) (Verdict, bool) {
	if r == nil {
		return Verdict{}, false
	}
	_, run := r.OwnRun()
	sameDeath := r.Restart == (v.Stage == Restarted) && (!r.Restart || run.ID == v.ShortRun())
	apiOnly := r.Evidence == api.EvidenceAPIOnly
	if r.Evidence == "" { // a record from before that field
		apiOnly = strings.HasSuffix(r.Reason, apiOnlySentence)
	}
	if !sameDeath || !v.Tentative && (apiOnly || r.ReasonCode == api.Unknown) {
		return Verdict{}, false
	}
	recorded := Verdict{
		Code: r.ReasonCode, Reason: r.Reason, Caller: r.Caller, Fault: r.Fault, Retryable: r.Retryable,
		Stage: v.Stage, subject: v.subject, basis: v.basis, restartCount: v.restartCount,
	}
	if !apiOnly && r.ReasonCode != api.Unknown {
		recorded.basis = append(slices.Clone(v.basis), basisRecord)
	}
	return recorded, true
}

// Condition returns the conditions that a Job's pod should get, if it does not have them.
func (v Verdict) Condition(pod *corev1.Pod) []corev1.PodCondition {
	if !podstate.IsJob(podstate.Controller(pod)) || v.Stage == Restarted {
		return nil
	}
	conditions := v.retryable(pod)
	// Many Jobs ignore every failure that has this condition, and would retry an evicted culprit for ever.
	if v.Code == api.Remedied && podstate.Condition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue {
		conditions = append(conditions, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionFalse, Reason: string(v.Code), Message: v.Reason,
		})
	}
	return conditions
}

// retryable gives a program's own failure no condition, so that the Job's other rules decide.
func (v Verdict) retryable(pod *corev1.Pod) []corev1.PodCondition {
	status := corev1.ConditionUnknown
	if v.Retryable == api.RetryableTrue {
		status = corev1.ConditionTrue
	} else if v.Retryable == api.RetryableFalse && (v.Fault == api.FaultWorkload || v.suspect || v.spent) {
		status = corev1.ConditionFalse
	}
	had := corev1.ConditionUnknown
	if present := podstate.Condition(pod, api.RetryableCondition); present.Type != "" {
		had = present.Status
	}
	if status == had || status == corev1.ConditionUnknown && v.Stage != Ended {
		return nil
	}
	reason := string(v.Code)
	if v.spent {
		reason = api.RetriesSpentReason
	}
	return []corev1.PodCondition{{Type: api.RetryableCondition, Status: status, Reason: reason, Message: v.Reason}}
}
