// Package failedjobs tells of each Job that fails for good. For one that could make no pod, it records why.
package failedjobs

import (
	"context"
	"log/slog"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/podrecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	// podsFirst lets the verdicts on a Job's pods go before the news of its failure.
	podsFirst = 10 * time.Second
	// recent is how far back a new leader looks. It may repeat what the last one has told.
	recent = 10 * time.Minute
	// maxTries take about 4 minutes.
	maxTries       = 8
	requestTimeout = 30 * time.Second
)

// Controller follows the Jobs. Its queue has at most two tasks for each Job that has just failed.
type Controller struct {
	Cache     *kube.Cache
	Client    *apiclient.Client
	Records   *podrecords.Store
	Announcer *announce.Announcer
}

// task is to tell of a Job's failure, or else to record it.
type task struct {
	job  *batchv1.Job
	tell bool
}

// Run works until the context ends.
func (c *Controller) Run(ctx context.Context) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](time.Second, 2*time.Minute))
	defer queue.ShutDown()
	defer context.AfterFunc(ctx, queue.ShutDown)()
	err := c.Cache.OnJobChange(func(before, now *batchv1.Job) {
		failed := failure(now)
		if failed == nil || failure(before) != nil || before == nil && time.Since(failed.LastTransitionTime.Time) > recent {
			return
		}
		ran := now.Status.Succeeded > 0 || now.Status.Failed > 0 // a pod that the deadline stops counts as failed
		if failed.Reason == batchv1.JobReasonDeadlineExceeded && !ran {
			queue.Add(task{job: now})
		}
		if above := metav1.GetControllerOfNoCopy(now); above == nil || above.Kind == "CronJob" { // any other may try again
			queue.AddAfter(task{job: now, tell: true}, podsFirst)
		}
	})
	for err == nil {
		next, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			break
		}
		if next.tell {
			c.Announcer.JobFailed(next.job, *failure(next.job))
		} else if err := c.record(ctx, next.job); err != nil && queue.NumRequeues(next) < maxTries {
			slog.Warn("cannot record a Job's failure yet", "namespace", next.job.Namespace, "job", next.job.Name, "error", err)
			queue.AddRateLimited(next)
		} else {
			queue.Forget(next)
		}
		queue.Done(next)
	}
	return err
}

// failure returns the condition Failed, or nil. The Job may be nil.
func failure(job *batchv1.Job) *batchv1.JobCondition {
	if job == nil {
		return nil
	}
	failed := func(c batchv1.JobCondition) bool {
		return c.Type == batchv1.JobFailed && c.Status == corev1.ConditionTrue
	}
	if i := slices.IndexFunc(job.Status.Conditions, failed); i >= 0 {
		return &job.Status.Conditions[i]
	}
	return nil
}

// record judges the pod that was never made. That has the Job's name and UID.
func (c *Controller) record(ctx context.Context, job *batchv1.Job) error {
	ctx, done := watchdog.TurnWithTimeout(ctx, "failed Jobs", requestTimeout)
	defer done()
	events, err := c.Client.EventsAbout(ctx, job, obstacle.FailedCreate)
	if err != nil || len(events) == 0 {
		return err
	}
	// A pod whose failure the Job has ignored is in none of its counts.
	if made, err := c.Client.EventsAbout(ctx, job, "SuccessfulCreate"); err != nil || len(made) > 0 {
		return err
	}
	if ran, err := c.Client.HasPodRecords(ctx, job); err != nil || ran {
		return err
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, Labels: job.Spec.Template.Labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(job, batchv1.SchemeGroupVersion.WithKind("Job"))},
	}}
	history := podstate.History{Gone: true, DeletedAt: failure(job).LastTransitionTime.Time, Obstacle: obstacle.OfCreation(events)}
	e := evidence.Evidence{Job: job, History: history, Now: time.Now()}
	v, _ := verdict.Judge(pod, e) // a pod that is gone always has one
	record := v.Record(pod, e)
	record.Owner = c.Cache.Owner(pod)
	if err := c.Records.Save(ctx, pod, record); err != nil {
		return err
	}
	c.Announcer.PodVerdict(pod, record.Owner, v)
	return nil
}
