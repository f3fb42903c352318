package announce

import (
	"cmp"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	"epitaph.dev/epitaph/aggregator/internal/watch"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// JobFailed only streams it. The Job's controller makes an Event of its own.
func (a *Announcer) JobFailed(job *batchv1.Job, failed batchv1.JobCondition) {
	owner := cmp.Or(podstate.OwnerOf(metav1.GetControllerOfNoCopy(job)), &api.Owner{Kind: "Job", Name: job.Name})
	a.Hub.Publish(&epitaphv1.Event{
		Workload: watch.Workload(job.Name, owner, job.Spec.Template.Labels),
		Message:  wording.JobFailure(job.Name, failed.Reason, failed.Message),
		Kind: &epitaphv1.Event_JobFailure{JobFailure: &epitaphv1.JobFailure{
			Namespace: job.Namespace, Name: job.Name, Uid: string(job.UID), Reason: text.Clean(failed.Reason, 128),
		}},
	})
}
