package apiclient

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// Watches feed the cache's informers.
type Watches struct {
	Nodes, NodeLeases, Volumes, Events, Jobs, ReplicaSets, NodeRecords cache.ListerWatcher
}

// Watches returns the lists and watches of the whole cluster. eventSelector is a field selector for Events.
func (c *Client) Watches(eventSelector string) Watches {
	all := func(client cache.Getter, resource, namespace string) cache.ListerWatcher {
		return cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
	}
	selectEvents := func(options *metav1.ListOptions) { options.FieldSelector = eventSelector }
	return Watches{
		Nodes:       all(c.core.RESTClient(), "nodes", ""),
		NodeLeases:  all(c.coordination.RESTClient(), "leases", corev1.NamespaceNodeLease),
		Volumes:     all(c.core.RESTClient(), "persistentvolumes", ""),
		Events:      cache.NewFilteredListWatchFromClient(c.core.RESTClient(), "events", "", selectEvents),
		Jobs:        all(c.batch.RESTClient(), "jobs", ""),
		ReplicaSets: all(c.apps.RESTClient(), "replicasets", ""),
		NodeRecords: all(c.records, "nodeepitaphs", ""),
	}
}

// PodWatch lists and watches every pod. Its list holds what shrink makes of each: where the API server cannot stream
// a list, an informer would otherwise hold every pod in full before it trimmed any.
func (c *Client) PodWatch(shrink func(*corev1.Pod) runtime.Object) cache.ListerWatcher {
	pods := c.core.Pods("")
	list := func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		all := &internalversion.List{}
		nextPage := func(ctx context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
			page, err := pods.List(ctx, options)
			if err == nil {
				all.ResourceVersion = page.ResourceVersion
			}
			return page, err
		}
		err := eachItem(ctx, 1000, nextPage, func(pod *corev1.Pod) error {
			all.Items = append(all.Items, shrink(pod))
			return nil
		})
		return all, err
	}
	return &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: pods.Watch}
}

// PodRecordWatch lists and watches the PodEpitaphs, as PartialObjectMetadata.
func (c *Client) PodRecordWatch() cache.ListerWatcher {
	records := c.metadata.Resource(api.GroupVersion.WithResource("podepitaphs"))
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return records.List(ctx, options)
	}
	return &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: records.Watch}
}
