package kube

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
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

// followParallelism notes when a Job's is lowered. The Job then deletes pods, and keeps no trace of why.
func (c *Cache) followParallelism() error {
	_, err := c.jobs.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, object any) {
			before, now := old.(*batchv1.Job), object.(*batchv1.Job)
			if before.UID != now.UID {
				c.jobsShrunk.Delete(before.UID)
			} else if ptr.Deref(now.Spec.Parallelism, 1) < ptr.Deref(before.Spec.Parallelism, 1) {
				c.jobsShrunk.Store(now.UID, time.Now())
			}
		},
		DeleteFunc: func(object any) {
			if job, ok := unwrap[*batchv1.Job](object); ok {
				c.jobsShrunk.Delete(job.UID)
			}
		},
	})
	return err
}

// ShrunkAt is when a Job's parallelism was last seen to be lowered, or zero.
func (c *Cache) ShrunkAt(job *batchv1.Job) time.Time {
	stored, _ := c.jobsShrunk.Load(job.UID)
	at, _ := stored.(time.Time)
	return at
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
	} else if set := get[*metav1.PartialObjectMetadata](c.replicaSets, pod.Namespace, owner.Name); set != nil && set.UID == owner.UID {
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
