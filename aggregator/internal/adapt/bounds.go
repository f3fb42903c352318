package adapt

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/sizes"
)

const (
	// defaultGrowth is how many times its template's size a limit may become, unless the pod has a cap.
	defaultGrowth = 4
	// nodePercent leaves room for a node's DaemonSets. A pod that asks for all of a node is never scheduled.
	nodePercent = 90
)

// bound is something that a larger size must not pass.
type bound struct {
	name   string
	allows func(*corev1.Pod) bool
}

// boundsOn returns all that bound one of a pod's limits.
func boundsOn(pod *corev1.Pod, limit api.Limit, own, operator Caps, s surroundings) (bounds []bound) {
	atMost := func(name string, most int64) {
		bounds = append(bounds, bound{name, func(tried *corev1.Pod) bool { return sizes.Of(&tried.Spec, limit) <= most }})
	}
	key, flag, ownCap, operatorCap := api.MaxMemoryAnnotation, "--adapt-max-memory", own.Memory, operator.Memory
	if limit.Resource != corev1.ResourceMemory {
		key, flag, ownCap, operatorCap = api.MaxStorageAnnotation, "--adapt-max-storage", own.Storage, operator.Storage
	}
	atMost(key, cmp.Or(ownCap, defaultGrowth*sizes.Of(&pod.Spec, limit)))
	atMost("the operator's "+flag, cmp.Or(operatorCap, sizes.Most))
	if pod.Spec.Resources != nil && limit.Resource == corev1.ResourceMemory {
		bounds = append(bounds, bound{"the pod's spec.resources", func(tried *corev1.Pod) bool { return withinOwn(tried, limit) }})
	}
	for _, r := range s.ranges {
		bounds = append(bounds, bound{"LimitRange " + r.Name, func(tried *corev1.Pod) bool { return withinRange(tried, limit, &r) }})
	}
	for _, q := range s.quotas {
		if limit.Volume == "" && inScope(pod, &q) {
			bounds = append(bounds, bound{"ResourceQuota " + q.Name, func(tried *corev1.Pod) bool { return withinQuota(tried, limit.Resource, &q) }})
		}
	}
	room := largestNode(pod, limit.Resource, s.nodes) / 100 * nodePercent
	return append(bounds, bound{"the largest node that it can run on", func(tried *corev1.Pod) bool {
		return max(sizes.Of(&tried.Spec, limit), totals(tried, limit.Resource).request) <= room
	}})
}

// amounts are in bytes, of one resource.
type amounts struct{ request, limit int64 }

func totals(pod *corev1.Pod, name corev1.ResourceName) amounts {
	return sums(pod, name, resource.PodResourcesOptions{})
}

func sums(pod *corev1.Pod, name corev1.ResourceName, options resource.PodResourcesOptions) amounts {
	return amounts{sizes.Bytes(resource.PodRequests(pod, options)[name]), sizes.Bytes(resource.PodLimits(pod, options)[name])}
}

// withinOwn holds where the containers stay within the resources of the whole pod. The API server refuses any other.
func withinOwn(pod *corev1.Pod, limit api.Limit) bool {
	containers := sums(pod, limit.Resource, resource.PodResourcesOptions{SkipPodLevelResources: true, ExcludeOverhead: true})
	whole := pod.Spec.Resources
	return within(containers.request, whole.Requests, limit.Resource) && within(sizes.Of(&pod.Spec, limit), whole.Limits, limit.Resource)
}

// within holds too where the list lacks the name.
func within(bytes int64, most corev1.ResourceList, name corev1.ResourceName) bool {
	quantity, has := most[name]
	return !has || quantity.CmpInt64(bytes) >= 0
}

// withinRange needs no look at a container's own ratio, which a raise does not increase.
func withinRange(pod *corev1.Pod, limit api.Limit, r *corev1.LimitRange) bool {
	name := limit.Resource
	return limit.Volume != "" || !slices.ContainsFunc(r.Spec.Limits, func(item corev1.LimitRangeItem) bool {
		switch item.Type {
		case corev1.LimitTypeContainer:
			return !within(sizes.Of(&pod.Spec, limit), item.Max, name)
		case corev1.LimitTypePod:
			all := totals(pod, name)
			ratio, hasRatio := item.MaxLimitRequestRatio[name]
			tooSpread := hasRatio && float64(all.limit) > ratio.AsApproximateFloat64()*float64(all.request)
			return tooSpread || !within(max(all.limit, all.request), item.Max, name)
		default:
			return false
		}
	})
}

func withinQuota(pod *corev1.Pod, name corev1.ResourceName, q *corev1.ResourceQuota) bool {
	all := totals(pod, name)
	for key, more := range map[corev1.ResourceName]int64{name: all.request, "requests." + name: all.request, "limits." + name: all.limit} {
		if !within(sizes.Bytes(q.Status.Used[key])+more, q.Spec.Hard, key) {
			return false
		}
	}
	return true
}

// inScope takes a scope that it does not know to cover the pod.
func inScope(pod *corev1.Pod, q *corev1.ResourceQuota) bool {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, name := range q.Spec.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		scopes = append(scopes, q.Spec.ScopeSelector.MatchExpressions...)
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !covers(scope, pod) })
}

func covers(scope corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	class := pod.Spec.PriorityClassName
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopePriorityClass:
		return map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpExists: class != "", corev1.ScopeSelectorOpDoesNotExist: class == "",
			corev1.ScopeSelectorOpIn: slices.Contains(scope.Values, class), corev1.ScopeSelectorOpNotIn: !slices.Contains(scope.Values, class),
		}[scope.Operator]
	default:
		return true
	}
}

// largestNode returns the most of a resource that any node has to give, among those that the pod can run on.
func largestNode(pod *corev1.Pod, name corev1.ResourceName, nodes []*corev1.Node) (most int64) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	requests := resource.PodRequests(pod, resource.PodResourcesOptions{})
	for _, node := range nodes {
		size := sizes.Bytes(node.Status.Allocatable[name])
		if size <= most || pod.Spec.NodeName != "" && pod.Spec.NodeName != node.Name {
			continue
		}
		if selected, _ := affinity.Match(node); selected && tolerates(pod, node) && holds(node, requests) { // a bad term selects nothing
			most = size
		}
	}
	return most
}

func tolerates(pod *corev1.Pod, node *corev1.Node) bool {
	repels := func(taint *corev1.Taint) bool {
		// The pod's last try may itself have filled the node, and such a taint goes within minutes.
		passing := taint.Key == corev1.TaintNodeDiskPressure || taint.Key == corev1.TaintNodeMemoryPressure
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !passing
	}
	_, repelled := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, repels, true)
	return !repelled || pod.Spec.NodeName != ""
}

func holds(node *corev1.Node, requests corev1.ResourceList) bool {
	for name, request := range requests {
		if request.Cmp(node.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	return true
}
