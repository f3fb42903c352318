package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// Job returns the Job that owns a pod, or nil.
func (c *Cache) Job(pod *corev1.Pod) *batchv1.Job {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		if job := get[*batchv1.Job](c.jobs, pod.Namespace, owner.Name); job != nil && job.UID == owner.UID {
			return job
		}
	}
	return nil
}

// Owner returns a pod's controller, or the controller of that where it is a ReplicaSet or a Job. It may be nil.
func (c *Cache) Owner(pod *corev1.Pod) *api.Owner {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return nil
	}
	var above *metav1.OwnerReference
	if job := c.Job(pod); job != nil {
		above = metav1.GetControllerOfNoCopy(job)
	} else if set := get[*appsv1.ReplicaSet](c.replicaSets, pod.Namespace, owner.Name); set != nil && set.UID == owner.UID {
		above = metav1.GetControllerOfNoCopy(set)
	}
	if above != nil {
		owner = above
	}
	return podstate.OwnerOf(owner)
}

// Workload returns what a pod is a part of.
func (c *Cache) Workload(pod *corev1.Pod) api.Workload {
	return (&api.LostPod{Namespace: pod.Namespace, Name: pod.Name, Owner: c.Owner(pod)}).Workload()
}
