package verdict

import (
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

// KueueLabel is on each Job that Kueue suspends and resumes.
const KueueLabel = "kueue.x-k8s.io/queue-name"

const callerUnknown = "Kubernetes does not say by whom; Epitaph's component name-callers would."

func routineDeletion(caller, format string, args ...any) Verdict {
	v := newVerdict(api.Deleted, caller, format, args...)
	v.Routine = true
	return v
}

func forceDeleted(pod *corev1.Pod, e Evidence) bool {
	graceSkipped := ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0 && ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 1) > 0
	return e.Gone && pod.Status.Phase == corev1.PodRunning && graceSkipped
}

// deleted takes the deletion of a controller's pod for that controller's clean-up, since nothing says otherwise. A Job
// is different: its spec and status show each reason that it has to delete a pod.
func deleted(pod *corev1.Pod, e Evidence) Verdict {
	owner := podstate.Controller(pod)
	job := e.Job
	initiator := nodeInitiator(e.Node)
	switch {
	case forceDeleted(pod, e):
		return newVerdict(api.Deleted, "unknown", "Force-deleted, without waiting for its containers to stop.")
	case podstate.IsJob(owner) && (job == nil || job.DeletionTimestamp != nil):
		return routineDeletion("job-controller", `Deleted along with Job "%s".`, owner.Name)
	case job != nil && suspendedAt(job, e.DeletedAt) && job.Labels[KueueLabel] != "":
		return routineDeletion("kueue", `Deleted because Kueue suspended Job "%s", which waits in its queue again.`, job.Name)
	case job != nil && suspendedAt(job, e.DeletedAt):
		return routineDeletion("job-controller", `Deleted because Job "%s" was suspended.`, job.Name)
	case job != nil && endedBy(job, pod, e.DeletedAt):
		return routineDeletion("job-controller", `Deleted because Job "%s" had already succeeded or failed.`, job.Name)
	case job != nil && e.jobShrank():
		return routineDeletion("job-controller", `Deleted because the parallelism of Job "%s" was lowered.`, job.Name)
	case initiator != "" && initiator != "drain":
		return newVerdict(api.Deleted, initiator, "Deleted while %s was removing node %s.", initiator, pod.Spec.NodeName)
	case owner != nil && keepsReplicas(owner):
		return routineDeletion("unknown", `Deleted, as %s "%s" does in a scale-down or a rollout.`, owner.Kind, owner.Name)
	case owner != nil && job == nil:
		return routineDeletion("unknown", `Deleted, probably by its controller, %s "%s" of %s.`, owner.Kind, owner.Name, owner.APIVersion)
	default:
		v := newVerdict(api.Deleted, "unknown", "Deleted before it had finished. %s", callerUnknown)
		v.Tentative = job != nil
		return v
	}
}

func keepsReplicas(owner *api.Owner) bool {
	return owner.APIVersion == "apps/v1" || owner.Kind == "ReplicationController"
}

// suspendedAt allows for a Job that has been resumed while the pod was stopping.
func suspendedAt(job *batchv1.Job, deletedAt time.Time) bool {
	resumedSince := func(c batchv1.JobCondition) bool {
		changed := !deletedAt.IsZero() && !c.LastTransitionTime.Time.Before(deletedAt)
		return c.Type == batchv1.JobSuspended && (c.Status == corev1.ConditionTrue || changed)
	}
	return ptr.Deref(job.Spec.Suspend, false) || slices.ContainsFunc(job.Status.Conditions, resumedSince)
}

// endedBy reports whether the Job had ended by that time. Deleting its only pod can fail it within the same second.
func endedBy(job *batchv1.Job, pod *corev1.Pod, at time.Time) bool {
	others := ptr.Deref(job.Spec.Parallelism, 1) > 1 || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	return others && slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobFailureTarget || c.Type == batchv1.JobSuccessCriteriaMet) && !c.LastTransitionTime.After(at)
	})
}

// jobShrank allows for a busy Job controller, and for the API server's clock.
func (e Evidence) jobShrank() bool {
	return !e.JobShrunkAt.IsZero() && e.DeletedAt.Sub(e.JobShrunkAt).Abs() < 30*time.Second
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

// deletedBy names the caller, who may be unknown. A deletion is a clean-up only if the pod's own controller can have
// made it. Which account another project's controller uses is not known, so for its pods any account will do.
func (v Verdict) deletedBy(caller string, pod *corev1.Pod, e Evidence) Verdict {
	owner := podstate.Controller(pod)
	foreignOwner := owner != nil && !keepsReplicas(owner) && !podstate.IsJob(owner)
	ownCleanUp := v.Routine && foreignOwner && !isPerson(caller)
	switch {
	case caller == "":
		return v
	case isKubernetes(caller) && v.Routine:
		v.add("The request came from %s.", caller)
		return v.withCaller(caller)
	case isKubernetes(caller):
		v = routineDeletion(caller, "Deleted by Kubernetes itself, as %s.", caller)
	case forceDeleted(pod, e):
		v = newVerdict(api.Deleted, caller, "Force-deleted by %s, without waiting for its containers to stop.", caller)
	default:
		v = newVerdict(api.Deleted, caller, "Deleted by %s.", caller)
	}
	v.Routine = v.Routine || ownCleanUp
	return v.withCaller(caller)
}

// evictedBy names the caller, who may be unknown.
func (v Verdict) evictedBy(caller string) Verdict {
	switch {
	case caller == "":
		return v
	case v.Caller == "unknown":
		v = newVerdict(api.EvictedByAPI, caller, "%s by %s.", throughEvictionAPI, caller)
	default:
		v.add("The request came from %s.", caller)
	}
	return v.withCaller(caller)
}

func (v Verdict) withCaller(caller string) Verdict {
	v.Caller = text.Clean(caller, 128)
	v.basis = append(v.basis, basisCaller)
	return v
}
