package remedy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// recoverWithin is how long one eviction can hold up the next of the same owner.
const recoverWithin = 5 * time.Minute

// eviction is an owner's latest, which the cache may have yet to show.
type eviction struct {
	at       time.Time
	pod      types.UID
	siblings map[types.UID]bool // the owner's pods at that time
}

func ready(pod *corev1.Pod) bool {
	return !wire.Ending(pod) && podstate.Condition(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

// isReplica is false for a Job's pod, and for one that has no controller.
func isReplica(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind != "Job"
}

// starting is over once a pod is Ready, or has got as far as an exit.
func starting(pod *corev1.Pod, now time.Time) bool {
	hasExited := func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 || s.State.Terminated != nil }
	exited := slices.ContainsFunc(pod.Status.ContainerStatuses, hasExited)
	return !wire.Ending(pod) && !ready(pod) && !exited && now.Sub(pod.CreationTimestamp.Time) < recoverWithin
}

// recovering reports whether an owner has yet to get over an eviction: the pod is still there or, for replicas, its
// replacement is not up. A new leader has no last eviction, and goes by the pods alone.
func recovering(pod *corev1.Pod, all []*corev1.Pod, last eviction, now time.Time) bool {
	recent := now.Sub(last.at) < recoverWithin
	replaced := false
	for _, other := range all {
		justDeleted := other.DeletionTimestamp != nil && now.Sub(other.DeletionTimestamp.Time) < recoverWithin
		evicted := justDeleted && podstate.Evicting(other) || recent && other.UID == last.pod
		replacing := isReplica(pod) && other.UID != pod.UID && starting(other, now)
		if evicted && !wire.Finished(other) || replacing {
			return true
		}
		replaced = replaced || !last.siblings[other.UID]
	}
	return recent && isReplica(pod) && !replaced
}

func hasBudget(pod *corev1.Pod, budgets []policyv1.PodDisruptionBudget) bool {
	return slices.ContainsFunc(budgets, func(budget policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err == nil && selector.Matches(labels.Set(pod.Labels))
	})
}

// soleEndpoint returns a Service whose only ready endpoint is this pod, or nothing.
func soleEndpoint(pod *corev1.Pod, all []discoveryv1.EndpointSlice) string {
	var own []string
	shared := map[string]bool{}
	for _, slice := range all {
		service := slice.Labels[discoveryv1.LabelServiceName]
		for _, endpoint := range slice.Endpoints {
			switch {
			case !ptr.Deref(endpoint.Conditions.Ready, true) || ptr.Deref(endpoint.Conditions.Terminating, false):
			case endpoint.TargetRef != nil && endpoint.TargetRef.UID == pod.UID:
				own = append(own, service)
			default:
				shared[service] = true
			}
		}
	}
	if i := slices.IndexFunc(own, func(service string) bool { return !shared[service] }); i >= 0 {
		return own[i]
	}
	return ""
}
