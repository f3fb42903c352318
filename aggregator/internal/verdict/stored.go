package verdict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// Predecessor returns the verdict on a pod that this one would replace. It is empty where there is none.
func (v Verdict) Predecessor(pod *corev1.Pod) podstate.StoredVerdict {
	read := podstate.EndVerdict
	if v.Restart {
		read = podstate.RestartVerdict
	}
	stored, _ := read(pod)
	return stored
}

// Supersedes reports whether the verdict should replace an earlier one: it is about another death, or it says something
// else on no less evidence. So evidence may come in any order, and the last verdict is the same.
func (v Verdict) Supersedes(earlier podstate.StoredVerdict) bool {
	gains := func(kind podstate.EvidenceKind) bool { return v.Basis.Has(kind) && !earlier.Basis.Has(kind) }
	switch {
	case earlier.Restart != v.Restart:
		return true
	case earlier.Basis.Has(podstate.BasisPanic) && v.Basis.Has(podstate.BasisLost):
		return false // the panic is how the container was lost
	case earlier.Subject != v.Subject:
		return true
	case earlier.Basis.Has(podstate.BasisPanic):
		return false
	case gains(podstate.BasisNodeDeath), gains(podstate.BasisPanic), gains(podstate.BasisEnded):
		return true
	}
	uncounted := v.Restarts > earlier.Restarts // another container's, in the same second or reported late
	return v.Basis.Covers(earlier.Basis) && (v.Digest != earlier.Digest || gains(podstate.BasisLog) || uncounted)
}

// Recorded returns the verdict in a pod's record, if that is about the same death and this one is no better. The record may be nil.
func (v Verdict) Recorded(r *api.PodRecord) (podstate.StoredVerdict, bool) {
	if r == nil {
		return podstate.StoredVerdict{}, false
	}
	_, run := r.OwnRun()
	sameDeath := r.Restart == v.Restart && (!r.Restart || run.ID == podstate.ShortID(v.Run))
	improvable := r.APIOnly() || r.ReasonCode == api.Unknown
	if !sameDeath || !v.Tentative && improvable {
		return podstate.StoredVerdict{}, false
	}
	basis := v.Basis
	if !improvable {
		basis = append(slices.Clone(basis), podstate.BasisRecord)
	}
	return podstate.StoredVerdict{
		Restart: r.Restart, Code: r.ReasonCode, Reason: r.Reason, Caller: r.Caller, Fault: r.Fault, Retryable: r.Retryable,
		Subject: v.Subject, Basis: basis, Digest: v.Digest, Restarts: v.Restarts,
	}, true
}

// JobConditions returns the conditions that a Job's pod should get, if it does not have them.
func (v Verdict) JobConditions(pod *corev1.Pod) []corev1.PodCondition {
	if !podstate.IsJob(podstate.Controller(pod)) || v.Restart {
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
	} else if v.Retryable == api.RetryableFalse && v.Fault != api.FaultNone && !v.mayGrow(pod) {
		status = corev1.ConditionFalse
	}
	had := corev1.ConditionUnknown
	if present := podstate.Condition(pod, api.RetryableCondition); present.Type != "" {
		had = present.Status
	}
	final := v.Stage == podstate.Ended || v.End != nil && v.End.OwnError // it may have passed for a follower until its log came
	if status == had || status == corev1.ConditionUnknown && !final {
		return nil
	}
	reason := string(v.Code)
	if v.Basis.Has(podstate.BasisRetriesSpent) {
		reason = api.RetriesSpentReason
	}
	return []corev1.PodCondition{{Type: api.RetryableCondition, Status: status, Reason: reason, Message: v.Reason}}
}

// mayGrow reports whether the next try may have a larger limit, so that the Job should not fail at once. Epitaph's own
// eviction is left out: without the condition, its DisruptionTarget would earn free retries without end.
func (v Verdict) mayGrow(pod *corev1.Pod) bool {
	if v.exceeded == nil || v.Code == api.Remedied || !api.AsksToAdapt(pod) {
		return false
	}
	awaitsSamples := v.apiOnly && v.Tentative
	return v.exceeded.TryBytes > 0 || awaitsSamples
}

// Due reports whether the API alone shows that a pod lacks a verdict, or is about to need one. Otherwise it returns when
// the pod's last death was, which is zero where it has had none or nothing dates it.
func Due(pod *corev1.Pod) (due bool, died time.Time) {
	v, ok := Judge(pod, evidence.Evidence{})
	if !ok {
		return false, time.Time{}
	}
	stored := v.Predecessor(pod)
	v.Digest = stored.Digest // other words need other evidence
	return v.Stage == podstate.Failing || v.Stage == podstate.Ending || v.Supersedes(stored), v.Time
}
