package kube

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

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

func deadNode(e *api.NodeEpitaph) []string { return []string{e.Record.NodeName} }

// LatestNodeRecord returns a node's, or nil.
func (c *Cache) LatestNodeRecord(node string) *api.NodeEpitaph {
	records := indexed[*api.NodeEpitaph](c.records, byNode, node)
	if len(records) == 0 {
		return nil
	}
	return slices.MaxFunc(records, func(a, b *api.NodeEpitaph) int { return a.Record.Time.Compare(b.Record.Time.Time) })
}

// OnNodeRecord calls a function for each NodeEpitaph, and again when it changes.
func (c *Cache) OnNodeRecord(changed func(*api.NodeRecord)) error {
	return onEach(c.records, func(e *api.NodeEpitaph) { changed(&e.Record) })
}

// OnNode calls a function with the name of each Node, and again when it changes.
func (c *Cache) OnNode(changed func(name string)) error {
	return onEach(c.nodes, func(node *corev1.Node) { changed(node.Name) })
}

// OnLease does the same for the nodes' Leases.
func (c *Cache) OnLease(changed func(node string)) error {
	return onEach(c.leases, func(lease *coordinationv1.Lease) { changed(lease.Name) })
}

func onEach[T runtime.Object](informer cache.SharedIndexInformer, changed func(T)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { changed(object.(T)) },
		UpdateFunc: func(_, object any) { changed(object.(T)) },
	})
	return err
}
