package verdict

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// ignoredByJob holds for a free retry that the first matching rule of the Job's podFailurePolicy really gives.
func ignoredByJob(p *evidence.Pod, d decision.Decision) bool {
	if !d.FreeRetry || p.Job == nil || p.Job.Spec.PodFailurePolicy == nil {
		return false
	}
	hasCondition := func(pattern batchv1.PodFailurePolicyOnPodConditionsPattern) bool {
		if pattern.Type == api.RetryableCondition {
			return pattern.Status == corev1.ConditionTrue && d.Retryable == api.RetryableTrue
		}
		return podstate.Condition(p.Pod, pattern.Type).Status == pattern.Status
	}
	for _, rule := range p.Job.Spec.PodFailurePolicy.Rules {
		hasCode := func(r evidence.Run) bool { return matchesExit(rule.OnExitCodes, r) }
		if slices.ContainsFunc(rule.OnPodConditions, hasCondition) || p.Any(hasCode) {
			return rule.Action == batchv1.PodFailurePolicyActionIgnore
		}
	}
	return false
}

func matchesExit(codes *batchv1.PodFailurePolicyOnExitCodesRequirement, r evidence.Run) bool {
	if codes == nil || r.Code() == 0 || codes.ContainerName != nil && *codes.ContainerName != r.Spec.Name {
		return false
	}
	return slices.Contains(codes.Values, r.Code()) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn)
}
