package cause

import (
	"cmp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// KueueLabel is on each Job that Kueue suspends and resumes.
const KueueLabel = "kueue.x-k8s.io/queue-name"

// Deletion is one that has left no mark on the pod.
type Deletion struct {
	detail
	Why Why
	// Owner is the pod's controller, where Why is about that.
	Owner         api.Owner
	Emptier, Node string
	// User is whom the webhook saw.
	User string
}

// Why is the reason for a Deletion.
type Why int

// The reasons.
const (
	Unexplained Why = iota
	Forced
	NodeEmptied
	// The rest are a controller's clean-up.
	ManifestRemoved
	JobDeleted
	JobSuspended
	JobRequeued
	JobEnded
	JobShrunk
	ScaledDown
	ByOwner
	ByKubernetes
)

func (w Why) isCleanUp() bool { return w >= ManifestRemoved }

func isMirror(p *evidence.Pod) bool { return p.Annotations[corev1.MirrorPodAnnotationKey] != "" }

// manifestRemoved needs the kernel's word. A static pod runs on when its mirror is deleted.
func manifestRemoved(p *evidence.Pod) *Cause {
	if !p.DeletedAlive() || !isMirror(p) || !p.Any(evidence.Run.StoppedByRuntime) {
		return nil
	}
	return &Cause{Code: api.Deleted, Caller: kubelet, Detail: Deletion{Why: ManifestRemoved, Node: p.Spec.NodeName}, Routine: true}
}

// jobDeadline works the deadline out, because the Job's controller deletes the pods before it says why.
func jobDeadline(p *evidence.Pod) *Cause {
	job := p.Job
	if !p.DeletedAlive() || isMirror(p) || job == nil || job.Spec.ActiveDeadlineSeconds == nil || job.Status.StartTime == nil {
		return nil
	}
	seconds := *job.Spec.ActiveDeadlineSeconds
	began := job.Status.StartTime.Time
	passed := !p.DeletedAt.Before(began.Add(time.Duration(seconds)*time.Second)) && !ptr.Deref(job.Spec.Suspend, false)
	if p.DeletedAt.IsZero() {
		exceeded := func(c batchv1.JobCondition) bool { return c.Reason == batchv1.JobReasonDeadlineExceeded }
		passed = p.Any(evidence.Run.StoppedByRuntime) && slices.ContainsFunc(job.Status.Conditions, exceeded)
	}
	if !passed {
		return nil
	}
	return pastDeadline(p, jobController, job.Name, began, seconds)
}

// endedByDeletion holds for a pod that was deleted before it had met its end.
func endedByDeletion(p *evidence.Pod) bool {
	if !p.DeletedAlive() || isMirror(p) {
		return false
	}
	at := cmp.Or(p.DeletedAt, p.Disruption().LastTransitionTime.Time)
	return (!at.IsZero() || p.Any(evidence.Run.StoppedByRuntime)) && !p.EndedBefore(at)
}

// deleted names the user, where one is known. A deletion is then a clean-up only if the pod's own controller can have made
// it. Which account another project's controller uses is not known, so for its pods any account will do.
func deleted(p *evidence.Pod) *Cause {
	d := Deletion{Why: whyDeleted(p), User: callerOf(p), Node: p.Spec.NodeName}
	routine := d.Why.isCleanUp()
	switch {
	case d.User == "", isKubernetes(d.User) && routine:
	case isKubernetes(d.User):
		d.Why = ByKubernetes
		routine = true
	case d.Why != Forced:
		routine = d.Why == ByOwner && !isPerson(d.User)
		d.Why = Unexplained
	}
	var caller string
	switch d.Why {
	case JobDeleted, JobSuspended, JobEnded, JobShrunk:
		caller = jobController
	case JobRequeued:
		caller = "kueue"
	case NodeEmptied:
		d.Emptier = evidence.Emptier(p.Node)
		caller = d.Emptier
	default:
	}
	d.Owner = ptr.Deref(podstate.Controller(p.Pod), api.Owner{})
	return &Cause{
		Code: api.Deleted, Caller: cmp.Or(d.User, caller, unknown), Detail: d, Routine: routine,
		Tentative: d.Why == Unexplained && d.User == "" && p.Job != nil || mayBeReplaced(p), Basis: callerBasis(d.User),
	}
}

// whyDeleted takes the deletion of a controller's pod for that controller's clean-up, since nothing says otherwise. A Job
// is different: its spec and status show each reason that it has to delete a pod.
func whyDeleted(p *evidence.Pod) Why {
	owner := podstate.Controller(p.Pod)
	job := p.Job
	emptier := evidence.Emptier(p.Node)
	graceSkipped := ptr.Deref(p.DeletionGracePeriodSeconds, 1) == 0 && ptr.Deref(p.Spec.TerminationGracePeriodSeconds, 1) > 0
	switch {
	case graceSkipped && p.Gone && p.Status.Phase == corev1.PodRunning:
		return Forced
	case podstate.IsJob(owner) && (job == nil || job.DeletionTimestamp != nil):
		return JobDeleted
	case job != nil && jobWasSuspended(p) && job.Labels[KueueLabel] != "":
		return JobRequeued
	case job != nil && jobWasSuspended(p):
		return JobSuspended
	case job != nil && jobHadEnded(p):
		return JobEnded
	case job != nil && p.JobShrank():
		return JobShrunk
	case emptier != "" && emptier != evidence.Drain:
		return NodeEmptied
	case owner != nil && (owner.APIVersion == "apps/v1" || owner.Kind == "ReplicationController"):
		return ScaledDown
	case owner != nil && job == nil:
		return ByOwner
	}
	return Unexplained
}

// jobWasSuspended allows for a Job that has been resumed while the pod was stopping.
func jobWasSuspended(p *evidence.Pod) bool {
	resumedSince := func(c batchv1.JobCondition) bool {
		changed := !p.DeletedAt.IsZero() && !c.LastTransitionTime.Time.Before(p.DeletedAt)
		return c.Type == batchv1.JobSuspended && (c.Status == corev1.ConditionTrue || changed)
	}
	return ptr.Deref(p.Job.Spec.Suspend, false) || slices.ContainsFunc(p.Job.Status.Conditions, resumedSince)
}

// jobHadEnded reports whether it had by the time of the deletion. Deleting its only pod can fail it within the same second.
func jobHadEnded(p *evidence.Pod) bool {
	others := ptr.Deref(p.Job.Spec.Parallelism, 1) > 1 || p.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	return others && slices.ContainsFunc(p.Job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobFailureTarget || c.Type == batchv1.JobSuccessCriteriaMet) && !c.LastTransitionTime.After(p.DeletedAt)
	})
}

// callerOf returns the user whom the webhook saw, perhaps under an earlier leader, or nothing.
func callerOf(p *evidence.Pod) string {
	if stored, _ := podstate.EndVerdict(p.Pod); p.Caller == "" && stored.Basis.Has(podstate.BasisCaller) {
		return stored.Caller
	}
	return p.Caller
}

func callerBasis(user string) podstate.Basis {
	if user == "" {
		return nil
	}
	return podstate.Basis{podstate.BasisCaller}
}

// isPerson holds for every user that Kubernetes does not name itself.
func isPerson(user string) bool { return user != "" && !strings.HasPrefix(user, "system:") }

// isKubernetes holds for the controller manager, with or without an account for each controller, and for a kubelet.
func isKubernetes(user string) bool {
	account, inKubeSystem := strings.CutPrefix(user, "system:serviceaccount:kube-system:")
	controller := inKubeSystem && slices.Contains([]string{
		"replicaset-controller", "replication-controller", "statefulset-controller", "daemon-set-controller", "job-controller",
		"generic-garbage-collector", "namespace-controller", "pod-garbage-collector", "node-controller",
	}, account)
	return controller || user == "system:kube-controller-manager" || strings.HasPrefix(user, "system:node:")
}
