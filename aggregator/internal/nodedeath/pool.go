package nodedeath

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// spread is where a workload runs. Its pool is the nodes that it could run on.
type spread struct {
	// used is the number of nodes that it is on, and cluster that of all.
	used, cluster int
	// inPool has every Node that exists. It is nil where the pool is not known.
	inPool map[string]bool
	// ofItsNode says that it is at every death of the nodes that it could run on, as a DaemonSet is. Nothing else is then set.
	ofItsNode bool
}

func spreadOf(lost *api.LostPod, pods []*corev1.Pod, cache *kube.Cache) spread {
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == lost.UID })
	if !lost.Movable() && (i < 0 || pinned(pods[i])) {
		return spread{ofItsNode: true}
	}
	s := spread{used: cache.NodesUsed(lost.Workload()), cluster: max(cache.NodeCount(), 1)}
	if i < 0 {
		return s
	}
	if job := cache.Job(pods[i]); job != nil { // it may have yet to replace the pods that died
		s.used = max(s.used, int(ptr.Deref(job.Spec.Parallelism, 1)))
	}
	s.inPool = poolOf(pods[i], cache.Nodes())
	return s
}

// pinned holds for a pod that can run on one node only: a static pod, or one that names its node as a DaemonSet's does.
// Any pod can claim a DaemonSet as its owner, but one that the scheduler may move does not pass.
func pinned(pod *corev1.Pod) bool {
	if wire.PodUID(pod) != string(pod.UID) {
		return true
	}
	affinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	terms := ptr.Deref(affinity.RequiredDuringSchedulingIgnoredDuringExecution, corev1.NodeSelector{}).NodeSelectorTerms
	namesNode := func(field corev1.NodeSelectorRequirement) bool { return field.Operator == corev1.NodeSelectorOpIn }
	leavesChoice := func(term corev1.NodeSelectorTerm) bool { return !slices.ContainsFunc(term.MatchFields, namesNode) }
	return len(terms) > 0 && !slices.ContainsFunc(terms, leavesChoice)
}

// poolOf goes by the pod's node affinity, its tolerations and its requests. Taints that tell of a node's state do not count.
func poolOf(pod *corev1.Pod, nodes []*corev1.Node) map[string]bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	requests := resource.PodRequests(pod, resource.PodResourcesOptions{})
	repels := func(t *corev1.Taint) bool {
		return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/") && !api.IsOurs(*t)
	}
	const compareNumbers = false // the operators Lt and Gt are alpha
	pool := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		selected, _ := affinity.Match(node) // a selector that cannot be read matches nothing
		_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, repels, compareNumbers)
		pool[node.Name] = selected && !repelled && fits(requests, node.Status.Allocatable)
	}
	return pool
}

func fits(requests, allocatable corev1.ResourceList) bool {
	for name, amount := range requests {
		if amount.Cmp(allocatable[name]) > 0 {
			return false
		}
	}
	return true
}

// chanceInPool is that of a workload being at so many of its pool's deaths. A dead node whose Node is gone may have been
// in the pool, so its death counts, while the pool is as large as it is now: both make chance the likelier.
func (s spread) chanceInPool(w api.Workload, deaths []*api.NodeRecord) float64 {
	size := 0
	for _, member := range s.inPool {
		if member {
			size++
		}
	}
	if size == 0 {
		return 1
	}
	hits, tries := 0, 0
	for _, death := range deaths {
		member, exists := s.inPool[death.NodeName]
		if _, ran := workloads(death)[w]; ran {
			hits++
		} else if exists && !member {
			continue
		}
		tries++
	}
	return atLeast(hits, tries, float64(s.used)/float64(size))
}
