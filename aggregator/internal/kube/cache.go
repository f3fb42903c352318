// Package kube caches the objects that verdicts rest on. Its size follows the cluster's.
package kube

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	appsinformers "k8s.io/client-go/informers/apps/v1"
	batchinformers "k8s.io/client-go/informers/batch/v1"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

const (
	byKey     = "key"
	byAddress = "address"
	byNode    = "node"
	byMark    = "mark"
)

// Cache holds trimmed objects, which nobody may change.
type Cache struct {
	pods, nodes, volumes, events, jobs, replicaSets, leases, records cache.SharedIndexInformer
	watched                                                          *atomic.Pointer[string]
	imagesRemoved                                                    sync.Map // by the name of a Node that exists
}

// NewCache returns an empty cache. Of a pod's labels, it keeps the named ones.
func NewCache(client kubernetes.Interface, records cache.ListerWatcher, labels []string) (*Cache, error) {
	watched := new(atomic.Pointer[string])
	pods, err := newPodInformer(client, labels, watched)
	c := &Cache{
		watched:     watched,
		pods:        pods,
		leases:      coordinationinformers.NewLeaseInformer(client, corev1.NamespaceNodeLease, 0, nil),
		records:     cache.NewSharedIndexInformer(records, &api.NodeEpitaph{}, 0, cache.Indexers{byKey: index(lostUIDs)}),
		nodes:       coreinformers.NewNodeInformer(client, 0, cache.Indexers{byAddress: index(addresses)}),
		volumes:     coreinformers.NewPersistentVolumeInformer(client, 0, nil),
		events:      newEventInformer(client),
		jobs:        batchinformers.NewJobInformer(client, "", 0, nil),
		replicaSets: appsinformers.NewReplicaSetInformer(client, "", 0, nil),
	}
	return c, errors.Join(err,
		c.followImages(),
		c.leases.SetTransform(transform(trimLease)),
		c.records.SetTransform(transform(trimRecord)),
		c.nodes.SetTransform(transform(trimNode)),
		c.volumes.SetTransform(transform(trimVolume)),
		c.events.SetTransform(transform(trimEvent)),
		c.jobs.SetTransform(transform(trimJob)),
		c.replicaSets.SetTransform(transform(trimReplicaSet)))
}

func index[T any](values func(T) []string) cache.IndexFunc {
	return func(object any) ([]string, error) { return values(object.(T)), nil }
}

func transform[T any](trim func(T) T) cache.TransformFunc {
	return func(object any) (any, error) {
		if typed, ok := object.(T); ok {
			return trim(typed), nil
		}
		return object, nil
	}
}

func addresses(node *corev1.Node) []string {
	var all []string
	for _, address := range node.Status.Addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil {
			all = append(all, ip.Unmap().String())
		}
	}
	return all
}

// Start fills the cache, and keeps it current until the context ends.
func (c *Cache) Start(ctx context.Context) error {
	var synced []cache.InformerSynced
	for _, informer := range []cache.SharedIndexInformer{c.pods, c.nodes, c.volumes, c.events, c.jobs, c.replicaSets, c.leases, c.records} {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return ctx.Err()
	}
	return nil
}

func unwrap[T any](object any) (T, bool) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	typed, ok := object.(T)
	return typed, ok
}

// OnNodeChange calls a function for each Node that changes or goes. now is nil for one that is gone.
func (c *Cache) OnNodeChange(changed func(before, now *corev1.Node)) error {
	_, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, object any) {
			before, now := old.(*corev1.Node), object.(*corev1.Node)
			if before.UID != now.UID { // a relist found the name reused
				now = nil
			}
			changed(before, now)
		},
		DeleteFunc: func(object any) {
			if node, ok := unwrap[*corev1.Node](object); ok {
				changed(node, nil)
			}
		},
	})
	return err
}

func listed[T any](objects []any) []T {
	typed := make([]T, len(objects))
	for i, object := range objects {
		typed[i] = object.(T)
	}
	return typed
}

func indexed[T any](informer cache.SharedIndexInformer, index, key string) []T {
	objects, _ := informer.GetIndexer().ByIndex(index, key) // fails only for an index that does not exist
	return listed[T](objects)
}

// stored returns the zero value where there is no such object.
func stored[T any](informer cache.SharedIndexInformer, namespace, name string) T {
	object, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	typed, _ := object.(T)
	return typed
}

// Node returns a Node, or nil.
func (c *Cache) Node(name string) *corev1.Node { return stored[*corev1.Node](c.nodes, "", name) }

// NodesAt returns the Nodes that have the address. A Node that outlives its machine can share one.
func (c *Cache) NodesAt(address netip.Addr) []string {
	names, _ := c.nodes.GetIndexer().IndexKeys(byAddress, address.String())
	return names
}
