package kube

import (
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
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

// RenewalTimeout is how long a node's Lease must stand still to have missed a renewal. The kubelet renews at a quarter of
// the duration, plus up to 4%. Two more seconds are for the request.
func RenewalTimeout(lease *coordinationv1.Lease) time.Duration {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 40)) * time.Second
	return duration*26/100 + 2*time.Second
}

// Lease returns a node's Lease, or nil.
func (c *Cache) Lease(node string) *coordinationv1.Lease {
	return get[*coordinationv1.Lease](c.leases, corev1.NamespaceNodeLease, node)
}

// NodesUsed is how many nodes a workload is on, or will be once its pods are bound.
func (c *Cache) NodesUsed(w api.Workload) int {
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
	return max(len(places), 1)
}

func lostUIDs(e *api.NodeEpitaph) (uids []string) {
	for _, pod := range e.Record.Pods {
		uids = append(uids, string(pod.UID))
	}
	return uids
}

// NodeRecords returns the NodeEpitaphs, without their logs.
func (c *Cache) NodeRecords() []*api.NodeEpitaph {
	return listed[*api.NodeEpitaph](c.records.GetStore().List())
}

// NodeRecordsOf returns the NodeEpitaphs that list a pod.
func (c *Cache) NodeRecordsOf(pod *corev1.Pod) []*api.NodeEpitaph {
	return indexed[*api.NodeEpitaph](c.records, byKey, string(pod.UID))
}

// OnNodeRecord calls a function for each pod in a NodeEpitaph that is new or has changed.
func (c *Cache) OnNodeRecord(about func(PodKey)) error {
	notify := func(object any) {
		r := &object.(*api.NodeEpitaph).Record
		for _, lost := range r.Pods {
			about(PodKey{r.NodeName, string(lost.UID)})
		}
	}
	_, err := c.records.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, UpdateFunc: func(_, now any) { notify(now) }})
	return err
}
