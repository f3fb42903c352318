// Package kube is the informers' cache of the cluster, whose size follows the cluster's. It holds no policy: its users
// say which Events to keep and how to index pods.
package kube

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	byKey     = "key"
	byAddress = "address"
	byNode    = "node"
	byIndex   = "index"
)

// Options say what the cache keeps.
type Options struct {
	// PodLabels and JobLabels are the labels to keep.
	PodLabels, JobLabels []string
	// PodIndexes are those that PodsIn can look up.
	PodIndexes []PodIndex
	// KeepEvent picks the Events to keep, among those about pods.
	KeepEvent func(*corev1.Event) bool
}

// Cache holds trimmed objects, which nobody may change.
type Cache struct {
	options Options

	pods, nodes, volumes, jobs, replicaSets, leases, records cache.SharedIndexInformer

	events      *eventStore
	eventSource *cache.Reflector

	podsVersion   atomic.Pointer[string]
	imagesRemoved sync.Map // by the name of a Node that exists
	jobsShrunk    sync.Map // a time, by the UID of a Job that exists
}

// NewCache returns an empty cache.
func NewCache(client *apiclient.Client, options Options) (*Cache, error) {
	c := &Cache{options: options}
	watches := client.Watches(eventSelector)
	c.pods = c.newPodInformer(watches.Pods)
	c.leases = newInformer(watches.NodeLeases, &coordinationv1.Lease{}, trimLease, nil)
	c.records = newInformer(watches.NodeRecords, &api.NodeEpitaph{}, trimRecord, cache.Indexers{byKey: index(lostUIDs)})
	c.nodes = newInformer(watches.Nodes, &corev1.Node{}, trimNode, cache.Indexers{byAddress: index(addresses)})
	c.volumes = newInformer(watches.Volumes, &corev1.PersistentVolume{}, trimVolume, nil)
	c.events = newEventStore(c.trimEvent)
	events := watches.Events.Shrunk(func(object runtime.Object) runtime.Object { return c.trimEvent(object.(*corev1.Event)) })
	c.eventSource = cache.NewReflector(events, &corev1.Event{}, c.events, 0)
	c.jobs = newInformer(watches.Jobs, &batchv1.Job{}, c.trimJob, nil)
	c.replicaSets = newInformer(watches.ReplicaSets, &appsv1.ReplicaSet{}, trimReplicaSet, nil)
	return c, errors.Join(c.followImages(), c.followParallelism(), c.pods.SetTransform(c.transformPod))
}

// newInformer trims what is listed and what is watched. trim may get its own result again.
func newInformer[Full, Trimmed runtime.Object](
	watch apiclient.Watch, example Full, trim func(Full) Trimmed, indexers cache.Indexers,
) cache.SharedIndexInformer {
	source := watch.Shrunk(func(object runtime.Object) runtime.Object { return trim(object.(Full)) })
	informer := cache.NewSharedIndexInformer(source, example, 0, indexers)
	_ = informer.SetTransform(func(object any) (any, error) { // it fails only for an informer that runs
		if full, ok := object.(Full); ok {
			return trim(full), nil
		}
		return object, nil
	})
	return informer
}

func index[T any](values func(T) []string) cache.IndexFunc {
	return func(object any) ([]string, error) { return values(object.(T)), nil }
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
	go c.eventSource.RunWithContext(ctx)
	synced := []cache.InformerSynced{c.events.hasSynced}
	for _, informer := range []cache.SharedIndexInformer{c.pods, c.nodes, c.volumes, c.jobs, c.replicaSets, c.leases, c.records} {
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

// get returns the zero value where there is no such object.
func get[T any](informer cache.SharedIndexInformer, namespace, name string) T {
	object, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	typed, _ := object.(T)
	return typed
}

// Node returns a Node, or nil.
func (c *Cache) Node(name string) *corev1.Node { return get[*corev1.Node](c.nodes, "", name) }

// NodesAt returns the Nodes that have the address. A Node that outlives its machine can share one.
func (c *Cache) NodesAt(address netip.Addr) []string {
	names, _ := c.nodes.GetIndexer().IndexKeys(byAddress, address.String())
	return names
}
