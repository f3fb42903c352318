package kube

import (
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const (
	maxDeletedJobs = 5000
	deletedJobsFor = 10 * time.Minute
)

// followJobs notes what leaves no trace: that a Job's parallelism was lowered, and whose a deleted Job was.
func (c *Cache) followJobs() error {
	_, err := c.jobs.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, object any) {
			before, now := old.(*batchv1.Job), object.(*batchv1.Job)
			if before.UID != now.UID {
				c.noteDeleted(before)
			} else if ptr.Deref(now.Spec.Parallelism, 1) < ptr.Deref(before.Spec.Parallelism, 1) {
				c.jobsShrunk.Store(now.UID, time.Now())
			}
		},
		DeleteFunc: func(object any) {
			if job, ok := unwrap[*batchv1.Job](object); ok {
				c.noteDeleted(job)
			}
		},
	})
	return err
}

func (c *Cache) noteDeleted(job *batchv1.Job) {
	c.jobsShrunk.Delete(job.UID)
	if metav1.GetControllerOfNoCopy(job) != nil {
		c.deletedJobs.Add(job.UID, job, deletedJobsFor)
	}
}

// deletedJob returns nil unless an object's controller is a Job that has lately gone.
func (c *Cache) deletedJob(owned metav1.Object) metav1.Object {
	reference := metav1.GetControllerOfNoCopy(owned)
	if reference == nil {
		return nil
	}
	known, _ := c.deletedJobs.Get(reference.UID)
	if job, found := known.(*batchv1.Job); found && job.Namespace == owned.GetNamespace() {
		return job
	}
	return nil
}

// DeletedRun returns a pod's Job and its CronJob, where that Job has lately gone. Otherwise the CronJob is nil.
func (c *Cache) DeletedRun(pod *corev1.Pod) (*batchv1.Job, *batchv1.CronJob) {
	job, found := c.deletedJob(pod).(*batchv1.Job)
	if !found {
		return nil, nil
	}
	cron, _ := c.controller(c.cronJobs, job).(*batchv1.CronJob)
	return job, cron
}

// ShrunkAt is when a Job's parallelism was last seen to be lowered, or zero.
func (c *Cache) ShrunkAt(job *batchv1.Job) time.Time {
	stored, _ := c.jobsShrunk.Load(job.UID)
	at, _ := stored.(time.Time)
	return at
}

// OnJobChange calls a function for each Job, and then for each new version. before is nil for the first that it gets of a Job.
func (c *Cache) OnJobChange(changed func(before, now *batchv1.Job)) error {
	_, err := c.jobs.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(nil, object.(*batchv1.Job)) },
		UpdateFunc: func(old, object any) {
			before, now := old.(*batchv1.Job), object.(*batchv1.Job)
			if before.UID != now.UID {
				before = nil
			}
			changed(before, now)
		},
	})
	return err
}
