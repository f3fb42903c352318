package kube

import (
	"cmp"
	"context"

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

// controller returns an object's if it is in that informer, or has been read early. Otherwise it returns nil.
func (c *Cache) controller(informer cache.SharedIndexInformer, owned metav1.Object) metav1.Object {
	reference := metav1.GetControllerOfNoCopy(owned)
	if reference == nil {
		return nil
	}
	early, _ := c.earlyOwners.Load(reference.UID) // first, since it is cleared once the informer has it
	owner, _ := early.(metav1.Object)
	if known := get[metav1.Object](informer, owned.GetNamespace(), reference.Name); known != nil {
		owner = known
	}
	if owner == nil || owner.GetUID() != reference.UID || owner.GetNamespace() != owned.GetNamespace() {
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
			c.earlyOwners.Store(set.UID, onlyMeta(set))
		}
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// Owner returns a pod's controller, or the controller of that where it is a ReplicaSet or a Job. It may be nil.
func (c *Cache) Owner(pod *corev1.Pod) *api.Owner {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return nil
	}
	if controller := cmp.Or(c.controller(c.jobs, pod), c.controller(c.replicaSets, pod), c.deletedJob(pod)); controller != nil {
		owner = cmp.Or(metav1.GetControllerOfNoCopy(controller), owner)
	}
	return podstate.OwnerOf(owner)
}

// Group is the same for the pods of one namespace that work together. It is the UID at the top of their chain of controllers,
// as far as that is known. Each run of a CronJob is a group of its own.
func (c *Cache) Group(pod *corev1.Pod) types.UID {
	const maxSteps = 5 // references can form a loop
	var below metav1.Object = pod
	for range maxSteps {
		reference := metav1.GetControllerOfNoCopy(below)
		if reference == nil || reference.Kind == "CronJob" || reference.Kind == "Node" {
			break
		}
		above := cmp.Or(c.controller(c.jobs, below), c.controller(c.replicaSets, below), c.controller(c.statefulSets, below), c.deletedJob(below))
		if leader := c.PodWithUID(reference.UID); leader != nil && leader.Namespace == pod.Namespace {
			above = leader
		}
		if above == nil {
			return reference.UID
		}
		below = above
	}
	return below.GetUID()
}

// Workload returns what a pod is a part of.
func (c *Cache) Workload(pod *corev1.Pod) api.Workload {
	return (&api.LostPod{Namespace: pod.Namespace, Name: pod.Name, Owner: c.Owner(pod)}).Workload()
}
