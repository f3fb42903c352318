// Package kube is the aggregator's view of the cluster. It has every Node, and of a healthy pod only an outline. It holds no
// policy: its users say which Events to keep and which pods they need whole.
package kube

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	byKey     = "key"
	byAddress = "address"
	byNode    = "node"
)

// Options say what the cache keeps.
type Options struct {
	// Namespace is Epitaph's own, and AgentAccount the agents' service account.
	Namespace, AgentAccount string
	// PodLabels and JobLabels are the labels to keep.
	PodLabels, JobLabels []string
	// Each of NeedPod says until when it needs this version of a pod whole, or returns the zero time. It gets the pod untrimmed.
	NeedPod []func(*corev1.Pod) time.Time
	// PodIndexes are those that PodsIn can look up. A pod that matches one is held whole.
	PodIndexes []PodIndex
	// KeepEvent picks the Events to keep, among those about pods.
	KeepEvent func(*corev1.Event) bool
	// KeepNotice does the same among Karpenter's warnings about Nodes, and KeepCondition among a Node's further conditions.
	KeepNotice    func(*corev1.Event) bool
	KeepCondition func(*corev1.Node, corev1.NodeCondition) bool
}

// Cache holds trimmed objects, which nobody may change.
type Cache struct {
	options Options
	client  *apiclient.Client

	nodes, leases, records, volumes, agents   cache.SharedIndexInformer
	jobs, cronJobs, replicaSets, statefulSets cache.SharedIndexInformer

	pods                                 *podStore
	events, notices                      *eventStore
	podSource, eventSource, noticeSource *cache.Reflector
	// listed is closed once the pods, their owners and their Events are.
	listed  chan struct{}
	loading singleflight.Group // by node

	imagesRemoved sync.Map // by the name of a Node that exists
	jobsShrunk    sync.Map // a time, by the UID of a Job that exists
	earlyOwners   sync.Map // by UID, until the owners are listed
	// deletedJobs has those with a controller, by UID. Their pods outlive them.
	deletedJobs *utilcache.LRUExpireCache
}

// NewCache returns an empty cache.
func NewCache(client *apiclient.Client, options Options) (*Cache, error) {
	c := &Cache{options: options, client: client, listed: make(chan struct{}), deletedJobs: utilcache.NewLRUExpireCache(maxDeletedJobs)}
	watches := client.Watches(eventSelector, options.AgentAccount)
	c.nodes = newInformer(watches.Nodes, &corev1.Node{}, c.trimNode, cache.Indexers{byAddress: index(addresses)})
	c.leases = newInformer(watches.NodeLeases, &coordinationv1.Lease{}, trimLease, nil)
	c.records = newInformer(watches.NodeRecords, &api.NodeEpitaph{}, trimRecord, cache.Indexers{byKey: index(lostUIDs), byNode: index(deadNode)})
	c.volumes = newInformer(watches.Volumes, &corev1.PersistentVolume{}, trimVolume, nil)
	c.agents = newInformer(watches.Agents, &corev1.Pod{}, trimAgent, nil)
	c.jobs = newInformer(watches.Jobs, &batchv1.Job{}, c.trimJob, nil)
	c.replicaSets = newInformer(watches.ReplicaSets, &appsv1.ReplicaSet{}, onlyMeta, nil)
	c.statefulSets = newInformer(watches.StatefulSets, &appsv1.StatefulSet{}, onlyMeta, nil)
	c.cronJobs = newInformer(watches.CronJobs, &batchv1.CronJob{}, trimCronJob, nil)

	c.pods = newPodStore(options)
	pods := watches.Pods.Shrunk(func(object runtime.Object) runtime.Object { return c.pods.versionOf(object.(*corev1.Pod)) })
	c.podSource = cache.NewReflector(pods, &corev1.Pod{}, c.pods, 0)
	c.events = newEventStore(c.trimEvent)
	events := watches.Events.Shrunk(func(object runtime.Object) runtime.Object { return c.trimEvent(object.(*corev1.Event)) })
	c.eventSource = cache.NewReflector(events, &corev1.Event{}, c.events, 0)
	c.notices = newEventStore(c.trimNotice)
	notices := watches.Notices.Shrunk(func(object runtime.Object) runtime.Object { return c.trimNotice(object.(*corev1.Event)) })
	c.noticeSource = cache.NewReflector(notices, &corev1.Event{}, c.notices, 0)
	return c, errors.Join(c.followImages(), c.followJobs())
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

// FollowNodes returns once the cache has all that a panic needs, and keeps that current until the context ends.
func (c *Cache) FollowNodes(ctx context.Context) error {
	return start(ctx, []cache.SharedIndexInformer{c.nodes, c.leases, c.records, c.volumes, c.agents})
}

// FollowPods lists the rest, which takes a minute in the largest clusters, and keeps it current. It returns when the context ends.
func (c *Cache) FollowPods(ctx context.Context) error {
	go c.podSource.RunWithContext(ctx)
	go c.eventSource.RunWithContext(ctx)
	go c.noticeSource.RunWithContext(ctx)
	owners := []cache.SharedIndexInformer{c.jobs, c.cronJobs, c.replicaSets, c.statefulSets}
	if start(ctx, owners, c.pods.hasSynced, c.events.hasSynced, c.notices.hasSynced) == nil {
		close(c.listed)
		c.earlyOwners.Clear()
		c.pods.sweep(ctx)
	}
	return nil
}

// Listed is closed once the cache knows every pod.
func (c *Cache) Listed() <-chan struct{} { return c.listed }

// IsListed reports whether it does.
func (c *Cache) IsListed() bool {
	select {
	case <-c.listed:
		return true
	default:
		return false
	}
}

func start(ctx context.Context, informers []cache.SharedIndexInformer, synced ...cache.InformerSynced) error {
	for _, informer := range informers {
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
