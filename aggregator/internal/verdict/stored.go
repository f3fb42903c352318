package verdict

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// These annotations hold "SUBJECT/BASIS,BASIS…". They keep an aggregator that has less evidence, because it has
// restarted or because Events have expired, from replacing a good verdict with a poorer one.
const (
	terminationBasis = api.PodBasisAnnotation
	restartBasis     = api.RestartBasisAnnotation
)

// Parts of a basis that Supersedes knows.
const (
	basisEnded = podstate.BasisEnded
	basisPanic = "panic"
	basisLost  = "lost"
	basisDeath = "node-death"
	// basisCaller says that the by-caller annotation holds a user's name.
	basisCaller = "caller"
	// basisLog says that the end of a container's log was at hand.
	basisLog = "log"
)

func (v Verdict) keys() (mark, reason string) {
	if v.Stage == Restarted {
		return restartBasis, api.RestartReasonAnnotation
	}
	return terminationBasis, api.PodReasonAnnotation
}

// Annotations are the verdict as it is stored on its pod. Another tool's reason under Titus's keys stays.
func (v Verdict) Annotations(pod *corev1.Pod, titus bool) map[string]string {
	mark, reason := v.keys()
	annotations := map[string]string{mark: v.subject + "/" + strings.Join(v.basis, ","), reason: v.Reason}
	if v.Stage == Restarted {
		annotations[api.RestartCodeAnnotation] = string(v.Code)
		return annotations
	}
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

// Supersedes reports whether the verdict should replace the one in a pod's annotations: it is about another death, or
// it says something else on no less evidence. So evidence may come in any order, and the last verdict is the same.
func (v Verdict) Supersedes(annotations map[string]string) bool {
	mark, reason := v.keys()
	subject, list, _ := strings.Cut(annotations[mark], "/")
	stored := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	switch {
	case slices.Contains(stored, basisPanic) && slices.Contains(v.basis, basisLost):
		return false // the panic is how the container was lost
	case subject != v.subject:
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
	return !poorer && (v.Reason != annotations[reason] || newWords)
}

// storedCaller returns the user whom an earlier verdict on this pod has named, perhaps under another leader.
func storedCaller(pod *corev1.Pod) string {
	basis, own := strings.CutPrefix(pod.Annotations[terminationBasis], string(pod.UID)+"/")
	if own && slices.Contains(strings.Split(basis, ","), basisCaller) {
		return pod.Annotations[api.PodCallerAnnotation]
	}
	return ""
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
