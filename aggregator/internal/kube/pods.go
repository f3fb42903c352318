package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// PodKey names a pod as its node knows it. Evidence is kept under the node that sent it, so no agent can reach
// another node's pods.
type PodKey struct{ Node, UID string }

// KeyOf returns a pod's key.
func KeyOf(pod *corev1.Pod) PodKey { return PodKey{pod.Spec.NodeName, wire.PodUID(pod)} }

// PodIndex finds the pods that match without a look at all others. Match gets the pod before it is trimmed.
type PodIndex struct {
	Name  string
	Match func(*corev1.Pod) bool
}

// PodClass is what decides a pod's place in a queue, and the room for its evidence.
type PodClass struct {
	Namespace  string
	Controller types.UID
	// RunsForJob says that it is a Job's, and has not finished.
	RunsForJob bool
	Containers int
}

// ClassOf returns a pod's.
func ClassOf(pod *corev1.Pod) PodClass {
	class := PodClass{Namespace: pod.Namespace, Containers: len(pod.Spec.InitContainers) + len(pod.Spec.Containers)}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		class.Controller = owner.UID
		class.RunsForJob = owner.Kind == "Job" && !wire.Finished(pod)
	}
	return class
}

// PodChange is a new version of a pod, or its last.
type PodChange struct {
	// Before is nil the first time, and for a pod that is gone. It is an outline where the pod was healthy.
	Before, Now *corev1.Pod
	// Held says that the cache holds this version whole.
	Held, Gone bool
	// OnlyOutline says that Now is one: the pod was healthy, and was deleted while no watch ran.
	OnlyOutline bool
}

// OnPodChange calls a function for each pod that is held whole, and then for each change of any bound pod. A pod that the
// scheduler could not place is passed only once it is being deleted, and its key has no node. The function must not wait.
func (c *Cache) OnPodChange(changed func(PodChange)) { c.pods.onChange(changed) }

// Pod returns the pod with that key, or nil. Unless it is whole, it has only its names, controller, labels, priority, phase
// and readiness.
func (c *Cache) Pod(key PodKey) (pod *corev1.Pod, whole bool) {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	if uid, found := c.pods.find(key); found {
		return c.pods.pod(uid)
	}
	return nil, false
}

// PodWithUID is Pod for the API server's UID, on any node.
func (c *Cache) PodWithUID(uid types.UID) *corev1.Pod {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	pod, _ := c.pods.pod(uid)
	return pod
}

// Want has a pod's next versions held whole for some minutes, and lets Load fetch its present one.
func (c *Cache) Want(key PodKey) {
	c.pods.mu.Lock()
	defer c.pods.mu.Unlock()
	c.pods.wanted[key] = time.Now().Add(wantedFor)
}

// Load makes a node's wanted pods whole, in one request. One that is changing just now may stay an outline until the
// stream has brought that change.
func (c *Cache) Load(ctx context.Context, node string) error {
	_, err, _ := c.loading.Do(node, func() (any, error) {
		pods, err := c.client.PodsOn(ctx, node, c.podsVersion())
		c.pods.fill(pods)
		return nil, err
	})
	return err
}

// podsVersion is that of the last pod that a watch has brought, or "0". A list's own version can be ahead of the API
// server's cache for as long as no pod changes.
func (c *Cache) podsVersion() string {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	return c.pods.version
}

// ListPods reads a node's pods from the API server, untrimmed and no older than this process has seen them. Their owners
// are known afterwards, also before the cache is listed.
func (c *Cache) ListPods(ctx context.Context, client *apiclient.Client, node string) ([]*corev1.Pod, error) {
	pods, err := client.PodsOn(ctx, node, c.podsVersion())
	if err != nil {
		return nil, err
	}
	return pods, c.readOwners(ctx, client, pods)
}

// Class returns a pod's.
func (c *Cache) Class(key PodKey) (class PodClass, exists bool) {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	if uid, found := c.pods.find(key); found {
		return c.pods.outlines[uid].class(), true
	}
	return PodClass{}, false
}

// NamePod fills in a reference to one of a node's pods. Where it is not known, elsewhere says whether it is another node's.
func (c *Cache) NamePod(node string, ref *epitaphv1.PodRef) (known, elsewhere bool) {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	uid, found := c.pods.find(PodKey{node, ref.GetUid()})
	o, exists := c.pods.outlines[uid]
	if !found {
		return false, exists
	}
	_, _, ref.Name = o.identity()
	ref.Uid = string(uid)
	ref.Namespace = o.family.Value().namespace
	return true, false
}

// PodsIn returns the pods that match one of Options.PodIndexes. They are whole.
func (c *Cache) PodsIn(index PodIndex) []*corev1.Pod {
	return c.podsIn(index, func(string) bool { return true })
}

// PodsInOn returns those of one node.
func (c *Cache) PodsInOn(index PodIndex, node string) []*corev1.Pod {
	return c.podsIn(index, func(own string) bool { return own == node })
}

func (c *Cache) podsIn(index PodIndex, onNode func(string) bool) (pods []*corev1.Pod) {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	for uid := range c.pods.indexes[index.Name] {
		if onNode(c.pods.outlines[uid].node.Value()) {
			pods = append(pods, c.pods.whole[uid].packed.Pod())
		}
	}
	return pods
}

// NodesHosting returns the nodes that have a pod of the namespace. It looks at every outline.
func (c *Cache) NodesHosting(namespace string) map[string]bool {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	nodes := map[string]bool{}
	for _, o := range c.pods.outlines {
		if o.family.Value().namespace == namespace && o.node.Value() != "" {
			nodes[o.node.Value()] = true
		}
	}
	return nodes
}

// PodsOf returns a workload's pods, as Pod does. It looks at every outline.
func (c *Cache) PodsOf(w api.Workload) (pods []*corev1.Pod) {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	belongs := map[api.Owner]bool{} // by controller
	for uid, o := range c.pods.outlines {
		if o.family.Value().namespace != w.Namespace {
			continue
		}
		controller := o.family.Value().controller
		if _, _, name := o.identity(); controller == (api.Owner{}) && (w.Kind != "Pod" || name != w.Name) {
			continue
		}
		if _, known := belongs[controller]; !known {
			belongs[controller] = c.Workload(o.pod()) == w
		}
		if belongs[controller] {
			pod, _ := c.pods.pod(uid)
			pods = append(pods, pod)
		}
	}
	return pods
}

// WholePods counts the pods that are held whole.
func (c *Cache) WholePods() int {
	c.pods.mu.RLock()
	defer c.pods.mu.RUnlock()
	return len(c.pods.whole)
}
