package kube

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// The agents' pods have a watch of their own, since they are needed long before all pods are listed.

func trimAgent(pod *corev1.Pod) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, DeletionTimestamp: pod.DeletionTimestamp,
	}}
}

// IsAgent reports whether a pod of the agents' service account exists, and is not being deleted.
func (c *Cache) IsAgent(name string, uid types.UID) bool {
	pod := get[*metav1.PartialObjectMetadata](c.agents, c.options.Namespace, name)
	return pod != nil && pod.UID == uid && pod.DeletionTimestamp == nil
}

// OnAgentGone calls a function for each such pod that goes.
func (c *Cache) OnAgentGone(gone func(types.UID)) error {
	_, err := c.agents.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, object any) {
			if before := old.(metav1.Object); before.GetUID() != object.(metav1.Object).GetUID() { // a relist found the name reused
				gone(before.GetUID())
			}
		},
		DeleteFunc: func(object any) {
			if pod, ok := unwrap[metav1.Object](object); ok {
				gone(pod.GetUID())
			}
		},
	})
	return err
}
