// Package callers remembers who has asked for a pod's or a Node's deletion, until that shows in the cache.
package callers

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

// The resources whose requests are noted.
const (
	Pods      = "pods"
	Evictions = "pods/eviction"
	Nodes     = "nodes"
)

const (
	// A webhook does not learn whether a request succeeded. One whose deletion has not shown after validFor has failed.
	validFor = 10 * time.Second
	// maxNotes allows 2,000 deletions a second. Beyond it, the oldest are forgotten.
	maxNotes = 20_000

	maxUserBytes = 128
)

// Request is one to delete or evict something.
type Request struct {
	Resource, Namespace, Name string
	// UID is empty for an eviction.
	UID  types.UID
	User string
}

type key struct{ resource, namespace, name string }

type note struct {
	uid  types.UID
	user string
	at   time.Time
}

// Notes has the latest request for each object, since any earlier one has failed.
type Notes struct{ latest *lru.Cache }

// NewNotes returns empty ones.
func NewNotes() *Notes { return &Notes{lru.New(maxNotes)} }

// Add notes a request that the API server is about to carry out or refuse.
func (n *Notes) Add(r Request) {
	n.latest.Add(key{r.Resource, r.Namespace, r.Name}, note{r.UID, text.Clean(r.User, maxUserBytes), time.Now()})
}

// OfPod returns who has just deleted or evicted a pod, or nothing.
func (n *Notes) OfPod(pod *corev1.Pod) string {
	disruption := podstate.Condition(pod, corev1.DisruptionTarget)
	if disruption.Status == corev1.ConditionTrue && disruption.Reason == "EvictionByEvictionAPI" {
		return n.user(key{Evictions, pod.Namespace, pod.Name}, "")
	}
	return n.user(key{Pods, pod.Namespace, pod.Name}, pod.UID)
}

// OfNode returns who has just deleted a Node, or nothing.
func (n *Notes) OfNode(node *corev1.Node) string { return n.user(key{Nodes, "", node.Name}, node.UID) }

func (n *Notes) user(k key, uid types.UID) string {
	stored, _ := n.latest.Get(k)
	found, _ := stored.(note)
	if found.uid != uid || time.Since(found.at) > validFor {
		return ""
	}
	return found.user
}
