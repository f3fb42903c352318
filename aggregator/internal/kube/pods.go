package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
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

// Class does not unpack the pod.
func (c *Cache) Class(key PodKey) (class PodClass, exists bool) {
	s, _ := c.find(key)
	if s == nil {
		return PodClass{}, false
	}
	return PodClass{s.namespace(), s.controller(), s.runsForJob, s.template.Value().containers}, true
}

func (c *Cache) newPodInformer(pods apiclient.Watch) cache.SharedIndexInformer {
	return newInformer(pods, &corev1.Pod{}, c.pack, cache.Indexers{
		byKey:   index(func(s *storedPod) []string { return []string{bucket(s.uidOnNode)} }),
		byNode:  index(func(s *storedPod) []string { return []string{s.node.Value()} }),
		byIndex: index(func(s *storedPod) []string { return s.indexes }),
	})
}

// transformPod packs the pods that a watch brings. Those of a list are packed already.
func (c *Cache) transformPod(object any) (any, error) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return object, nil
	}
	c.podsVersion.Store(new(pod.ResourceVersion))
	return c.pack(pod), nil
}

// PodsIn returns the pods that match one of Options.PodIndexes.
func (c *Cache) PodsIn(index PodIndex) []*corev1.Pod {
	return unpack(indexed[*storedPod](c.pods, byIndex, index.Name))
}

// OnPodChange calls a function for each bound pod, and again when it changes or goes. before is nil the first time. A pod
// that the scheduler could not place is passed only once it is being deleted, and its key has no node.
func (c *Cache) OnPodChange(changed func(before, now *corev1.Pod, gone bool)) error {
	notify := func(before *corev1.Pod, object any, gone bool) {
		s, ok := unwrap[*storedPod](object)
		if !ok {
			return
		}
		pod := s.unpack()
		neverPlaced := (gone || pod.DeletionTimestamp != nil) && podstate.Condition(pod, corev1.PodScheduled).Status == corev1.ConditionFalse
		if s.node.Value() != "" || neverPlaced {
			changed(before, pod, gone)
		}
	}
	_, err := c.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { notify(nil, object, false) },
		DeleteFunc: func(object any) { notify(nil, object, true) },
		UpdateFunc: func(old, object any) {
			switch before, now := old.(*storedPod), object.(*storedPod); {
			case before.uid != now.uid: // a relist found the name reused
				notify(nil, before, true)
				notify(nil, now, false)
			case before.version != now.version:
				notify(before.unpack(), now, false)
			}
		},
	})
	return err
}

// podsWith returns several only for a static pod, whose UID can be the same on several nodes.
func (c *Cache) podsWith(uid string) []*storedPod {
	return slices.DeleteFunc(indexed[*storedPod](c.pods, byKey, bucket(uid)), func(s *storedPod) bool { return s.uidOnNode != uid })
}

// bucket is the end of a UID. An index takes 400 bytes for each of its keys, so pods are not indexed by their whole UID.
func bucket(uid string) string { return uid[max(len(uid)-4, 0):] }

func (c *Cache) find(key PodKey) (found *storedPod, elsewhere bool) {
	for _, s := range c.podsWith(key.UID) {
		if s.node.Value() == key.Node {
			return s, false
		}
		elsewhere = elsewhere || string(s.uid) == key.UID
	}
	return nil, elsewhere
}

// Pod returns the pod with that key, or nil.
func (c *Cache) Pod(key PodKey) *corev1.Pod {
	if s, _ := c.find(key); s != nil {
		return s.unpack()
	}
	return nil
}

// NamePod fills in a reference to one of a node's pods. Where it is not known, elsewhere says whether it is another node's.
func (c *Cache) NamePod(node string, ref *epitaphv1.PodRef) (known, elsewhere bool) {
	s, elsewhere := c.find(PodKey{node, ref.GetUid()})
	if s != nil {
		ref.Uid = string(s.uid)
		ref.Namespace = s.namespace()
		ref.Name = s.name
	}
	return s != nil, elsewhere
}

// PodNamed returns the pod of that name, or nil.
func (c *Cache) PodNamed(namespace, name string) *corev1.Pod {
	if s := get[*storedPod](c.pods, namespace, name); s != nil {
		return s.unpack()
	}
	return nil
}

// NodesHosting returns the nodes that have a pod of the namespace. It looks at every pod of the cluster.
func (c *Cache) NodesHosting(namespace string) map[string]bool {
	nodes := map[string]bool{}
	for _, object := range c.pods.GetStore().List() {
		if s := object.(*storedPod); s.namespace() == namespace && s.node.Value() != "" {
			nodes[s.node.Value()] = true
		}
	}
	return nodes
}

// NodeOf returns the node of the pod with this name and UID, if that pod exists.
func (c *Cache) NodeOf(pod *corev1.Pod) (node string, ok bool) {
	if s := get[*storedPod](c.pods, pod.Namespace, pod.Name); s != nil && s.uid == pod.UID {
		return s.node.Value(), true
	}
	return "", false
}

// PodWithUID returns the pod that has it, or nil.
func (c *Cache) PodWithUID(uid string) *corev1.Pod {
	for _, s := range c.podsWith(uid) {
		return s.unpack()
	}
	return nil
}

func unpack(all []*storedPod) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(all))
	for i, s := range all {
		pods[i] = s.unpack()
	}
	return pods
}

// PodsVersion is that of the last pod that a watch has brought, or "0". A list's own version can be ahead of the API
// server's cache for as long as no pod changes.
func (c *Cache) PodsVersion() string {
	if version := c.podsVersion.Load(); version != nil {
		return *version
	}
	return "0"
}

// PodsOn returns the pods that are bound to a node.
func (c *Cache) PodsOn(node string) []*corev1.Pod {
	return unpack(indexed[*storedPod](c.pods, byNode, node))
}

// PodsOf returns a workload's pods. It looks at every pod of the cluster, and unpacks only those.
func (c *Cache) PodsOf(w api.Workload) (pods []*corev1.Pod) {
	belongs := map[types.UID]bool{} // by controller
	for _, object := range c.pods.GetStore().List() {
		s := object.(*storedPod)
		if s.namespace() != w.Namespace || s.controller() == "" && (w.Kind != "Pod" || s.name != w.Name) {
			continue
		}
		if _, known := belongs[s.controller()]; !known {
			belongs[s.controller()] = c.Workload(s.unpack()) == w
		}
		if belongs[s.controller()] {
			pods = append(pods, s.unpack())
		}
	}
	return pods
}
