package kube

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// ownersAtOnce bounds the reads for one node.
const ownersAtOnce = 16

// Job returns the Job that owns a pod, or nil.
func (c *Cache) Job(pod *corev1.Pod) *batchv1.Job {
	job, _ := c.controller(c.jobs, pod).(*batchv1.Job)
	return job
}

// controller returns a pod's if it is in that informer, or has been read early. Otherwise it returns nil.
func (c *Cache) controller(informer cache.SharedIndexInformer, pod *corev1.Pod) metav1.Object {
	reference := metav1.GetControllerOfNoCopy(pod)
	if reference == nil {
		return nil
	}
	early, _ := c.earlyOwners.Load(reference.UID) // first, since it is cleared once the informer has it
	owner, _ := early.(metav1.Object)
	if known := get[metav1.Object](informer, pod.Namespace, reference.Name); known != nil {
		owner = known
	}
	if owner == nil || owner.GetUID() != reference.UID || owner.GetNamespace() != pod.Namespace {
		return nil
	}
	return owner
}

// readOwners fetches the Jobs and ReplicaSets of some pods, where the cache has yet to list them.
func (c *Cache) readOwners(ctx context.Context, client *apiclient.Client, pods []*corev1.Pod) error {
	if c.IsListed() {
		return nil
	}
	var group errgroup.Group
	group.SetLimit(ownersAtOnce)
	asked := sets.New[types.UID]()
	for _, pod := range pods {
		owner := podstate.Controller(pod)
		if owner == nil || asked.Has(owner.UID) || len(validation.IsDNS1123Subdomain(owner.Name)) > 0 {
			continue
		}
		asked.Insert(owner.UID)
		group.Go(func() error { return c.readOwner(ctx, client, pod.Namespace, owner) })
	}
	return group.Wait()
}

// readOwner goes on without one that may not be read, so that a missing right cannot hold up a panic.
func (c *Cache) readOwner(ctx context.Context, client *apiclient.Client, namespace string, owner *api.Owner) (err error) {
	switch {
	case podstate.IsJob(owner):
		var job *batchv1.Job
		if job, err = client.Job(ctx, namespace, owner.Name); job != nil {
			c.earlyOwners.Store(job.UID, c.trimJob(job))
		}
	case owner.Kind == "ReplicaSet":
		var set *appsv1.ReplicaSet
		if set, err = client.ReplicaSet(ctx, namespace, owner.Name); set != nil {
			c.earlyOwners.Store(set.UID, trimReplicaSet(set))
		}
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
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
	if controller := cmp.Or(c.controller(c.jobs, pod), c.controller(c.replicaSets, pod)); controller != nil {
		owner = cmp.Or(metav1.GetControllerOfNoCopy(controller), owner)
	}
	return podstate.OwnerOf(owner)
}

// Workload returns what a pod is a part of.
func (c *Cache) Workload(pod *corev1.Pod) api.Workload {
	return (&api.LostPod{Namespace: pod.Namespace, Name: pod.Name, Owner: c.Owner(pod)}).Workload()
}
