package apiclient

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// listPageSize bounds the objects that are held in full, with two pages at a time.
const listPageSize = 500

// Watch lists and watches one resource.
type Watch struct{ source *cache.ListWatch }

// Watches feed the cache's informers.
type Watches struct {
	Pods, Agents, Nodes, NodeLeases, Volumes, Events, NodeRecords Watch
	Jobs, CronJobs, ReplicaSets, StatefulSets                     Watch
	// Notices are Karpenter's Events about Nodes.
	Notices Watch
}

// Watches returns those of the whole cluster. eventSelector is a field selector for Events.
func (c *Client) Watches(eventSelector, agentAccount string) Watches {
	all := func(client cache.Getter, resource, namespace string) Watch {
		return Watch{cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())}
	}
	selectEvents := func(options *metav1.ListOptions) { options.FieldSelector = eventSelector }
	ofAgents := fields.OneTermEqualSelector("spec.serviceAccountName", agentAccount)
	notices := fields.SelectorFromSet(fields.Set{"involvedObject.kind": "Node", "source": "karpenter"})
	return Watches{
		Notices:      Watch{cache.NewListWatchFromClient(c.builtIn.CoreV1().RESTClient(), "events", metav1.NamespaceDefault, notices)},
		Pods:         all(c.builtIn.CoreV1().RESTClient(), "pods", ""),
		Agents:       Watch{cache.NewListWatchFromClient(c.builtIn.CoreV1().RESTClient(), "pods", c.namespace, ofAgents)},
		Nodes:        all(c.builtIn.CoreV1().RESTClient(), "nodes", ""),
		NodeLeases:   all(c.builtIn.CoordinationV1().RESTClient(), "leases", corev1.NamespaceNodeLease),
		Volumes:      all(c.builtIn.CoreV1().RESTClient(), "persistentvolumes", ""),
		Events:       Watch{cache.NewFilteredListWatchFromClient(c.builtIn.CoreV1().RESTClient(), "events", "", selectEvents)},
		Jobs:         all(c.builtIn.BatchV1().RESTClient(), "jobs", ""),
		ReplicaSets:  all(c.builtIn.AppsV1().RESTClient(), "replicasets", ""),
		CronJobs:     all(c.builtIn.BatchV1().RESTClient(), "cronjobs", ""),
		StatefulSets: all(c.builtIn.AppsV1().RESTClient(), "statefulsets", ""),
		NodeRecords:  all(c.records, "nodeepitaphs", ""),
	}
}

// Shrunk returns a source whose list holds what shrink makes of each object. Where the API server cannot stream a list, an
// informer would otherwise hold every object in full before it trimmed any.
func (w Watch) Shrunk(shrink func(runtime.Object) runtime.Object) cache.ListerWatcher {
	list := func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		all := &internalversion.List{}
		nextPage := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page, err := w.source.ListWithContext(ctx, options)
			if err == nil {
				all.ResourceVersion = page.(metav1.ListInterface).GetResourceVersion()
			}
			return page, err
		}
		err := eachItem(ctx, listPageSize, nextPage, func(object runtime.Object) error {
			all.Items = append(all.Items, shrink(object))
			return nil
		})
		return all, err
	}
	return &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: w.source.WatchWithContext}
}

// PodRecordWatch lists and watches the PodEpitaphs.
func (c *Client) PodRecordWatch() Watch {
	return Watch{cache.NewListWatchFromClient(c.records, "podepitaphs", "", fields.Everything())}
}

// LastWordsWatch lists and watches the PodLastWords as PartialObjectMetadata, and so without the words.
func (c *Client) LastWordsWatch() Watch {
	words := c.lastWordsMetadata()
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return words.List(ctx, options)
	}
	return Watch{&cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: words.Watch}}
}
