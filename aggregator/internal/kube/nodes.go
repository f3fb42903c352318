package kube

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// Nodes returns every Node.
func (c *Cache) Nodes() []*corev1.Node { return listed[*corev1.Node](c.nodes.GetStore().List()) }

// NodeCount counts them.
func (c *Cache) NodeCount() int { return len(c.nodes.GetStore().ListKeys()) }

// Condition returns one of a Node's conditions, which is empty where it has none.
func Condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// Renewal is how long a node's Lease must stand still to have missed a renewal. The kubelet renews at a quarter of
// the duration, plus up to 4%. Two more seconds are for the request.
func Renewal(lease *coordinationv1.Lease) time.Duration {
	return time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 40))*time.Second*26/100 + 2*time.Second
}

// Lease returns a node's Lease, or nil.
func (c *Cache) Lease(node string) *coordinationv1.Lease {
	return stored[*coordinationv1.Lease](c.leases, corev1.NamespaceNodeLease, node)
}

// Spread is the share of the nodes that a workload is on, or will be once its pods are bound.
func (c *Cache) Spread(w api.Workload) float64 {
	places := map[string]bool{}
	for _, pod := range c.PodsOf(w) {
		if wire.Finished(pod) {
			continue
		}
		if pod.Spec.NodeName == "" {
			places[string(pod.UID)] = true
		} else {
			places[pod.Spec.NodeName] = true
		}
	}
	return float64(max(len(places), 1)) / float64(max(c.NodeCount(), 1))
}

func lostUIDs(e *api.NodeEpitaph) (uids []string) {
	for _, pod := range e.Record.Pods {
		uids = append(uids, string(pod.UID))
	}
	return uids
}

// Records returns the NodeEpitaphs, without their logs.
func (c *Cache) Records() []*api.NodeEpitaph {
	return listed[*api.NodeEpitaph](c.records.GetStore().List())
}

// Death returns the latest certain or inferred death of a node under the pod, or nil.
func (c *Cache) Death(pod *corev1.Pod) (latest *api.NodeRecord, lost api.LostPod) {
	for _, e := range indexed[*api.NodeEpitaph](c.records, byKey, string(pod.UID)) {
		if r := &e.Record; r.ReasonCode != api.Unknown && (latest == nil || r.Time.After(latest.Time.Time)) {
			latest = r
			lost = r.Pods[slices.IndexFunc(r.Pods, func(p api.LostPod) bool { return p.UID == pod.UID })]
		}
	}
	return latest, lost
}

// OnDeath calls a function for each pod in a NodeEpitaph that is new or has changed.
func (c *Cache) OnDeath(about func(PodKey)) error {
	notify := func(object any) {
		r := &object.(*api.NodeEpitaph).Record
		for _, lost := range r.Pods {
			about(PodKey{r.NodeName, string(lost.UID)})
		}
	}
	_, err := c.records.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, UpdateFunc: func(_, now any) { notify(now) }})
	return err
}
