package verdict

import (
	"regexp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
)

// byControlPlane judges a pod that was deleted before it had ended.
func byControlPlane(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	if pod.DeletionTimestamp == nil && !e.Gone || e.DeletedLate {
		return Verdict{}, false
	}
	if pod.Annotations[corev1.MirrorPodAnnotationKey] != "" {
		// A static pod runs on when its mirror is deleted, so only its containers show that it has ended.
		v := newVerdict(api.Deleted, "kubelet", "Stopped because its static manifest on node %s was removed or changed.", pod.Spec.NodeName)
		v.Routine = true
		return v, slices.ContainsFunc(runs, run.stoppedByRuntime)
	}
	if v, ok := jobDeadline(e, runs); ok {
		return v, true
	}
	disruption := podstate.Condition(pod, corev1.DisruptionTarget)
	at := e.DeletedAt
	if disruption.Status != corev1.ConditionTrue {
		disruption = corev1.PodCondition{}
	}
	if at.IsZero() {
		at = disruption.LastTransitionTime.Time
	}
	if at.IsZero() && !slices.ContainsFunc(runs, run.stoppedByRuntime) || endedFirst(runs, e, at) {
		return Verdict{}, false
	}

	switch disruption.Reason {
	case "":
		return deleted(pod, e), true
	case corev1.PodReasonPreemptionByScheduler:
		return preempted(pod, e), true
	case "EvictionByEvictionAPI":
		return evictedByAPI(e), true
	case "DeletionByTaintManager":
		return tainted(pod, e.Node), true
	case "DeletionByPodGC":
		return nodeLost(pod.Spec.NodeName), true
	case "DeletionByDeviceTaintManager":
		return newVerdict(api.TaintEviction, "controller-manager",
			"Evicted because one of its devices got a taint that it does not tolerate."), true
	default:
		return newVerdict(api.Unknown, "unknown",
			"Deleted for a reason that Epitaph does not know (%s: %s).", disruption.Reason, quote(disruption.Message)), true
	}
}

// jobDeadline works the deadline out, because the Job's controller deletes the pods before it says why.
func jobDeadline(e Evidence, runs []run) (Verdict, bool) {
	job := e.Job
	if job == nil || job.Spec.ActiveDeadlineSeconds == nil || job.Status.StartTime == nil {
		return Verdict{}, false
	}
	seconds := *job.Spec.ActiveDeadlineSeconds
	began := job.Status.StartTime.Time
	passed := !e.DeletedAt.Before(began.Add(time.Duration(seconds)*time.Second)) && !ptr.Deref(job.Spec.Suspend, false)
	if e.DeletedAt.IsZero() {
		exceeded := func(c batchv1.JobCondition) bool { return c.Reason == batchv1.JobReasonDeadlineExceeded }
		passed = slices.ContainsFunc(runs, run.stoppedByRuntime) && slices.ContainsFunc(job.Status.Conditions, exceeded)
	}
	return pastDeadline("job-controller", `Job "`+job.Name+`"`, began, seconds, runs), passed
}

var preemptor = regexp.MustCompile(`^Preempted by pod ([0-9a-f-]{36}) `)

func preempted(pod *corev1.Pod, e Evidence) Verdict {
	event, ok := e.latest(func(event Event) bool { return event.Reason == "Preempted" && preemptor.MatchString(event.Message) })
	if !ok {
		v := newVerdict(api.Preempted, "scheduler", "Preempted by a pod of higher priority.")
		v.Tentative = true
		return v
	}
	culprit, phrase := e.culprit(pod, e.Neighbor(preemptor.FindStringSubmatch(event.Message)[1]))
	v := newVerdict(api.Preempted, "scheduler", "Preempted by %s, which has a higher priority.", phrase)
	v.Culprit = culprit
	return v
}

// nodeInitiator names whoever is emptying a node.
func nodeInitiator(node *corev1.Node) string {
	if node == nil {
		return ""
	}
	for _, taint := range node.Spec.Taints {
		switch taint.Key {
		case "karpenter.sh/disrupted", "karpenter.sh/disruption":
			return "karpenter"
		case "ToBeDeletedByClusterAutoscaler":
			return "cluster-autoscaler"
		}
	}
	if node.Spec.Unschedulable {
		return "drain"
	}
	return ""
}

func evictedByAPI(e Evidence) Verdict {
	const through = "Evicted through the Eviction API"
	event, told := e.latest(func(event Event) bool {
		return event.Source != "kubelet" && slices.Contains([]string{"Evicted", "ScaleDown", "EvictedByVPA", "EvictedPod"}, event.Reason)
	})
	switch initiator := nodeInitiator(e.Node); {
	case told && event.Source != "":
		return newVerdict(api.EvictedByAPI, event.Source, `%s by %s: "%s".`, through, event.Source, quote(event.Message))
	case initiator == "drain":
		return newVerdict(api.EvictedByAPI, initiator, "%s while node %s was cordoned, as in a drain.", through, e.Node.Name)
	case initiator != "":
		return newVerdict(api.EvictedByAPI, initiator, "%s while %s was removing node %s.", through, initiator, e.Node.Name)
	default:
		v := newVerdict(api.EvictedByAPI, "unknown", "%s. Kubernetes does not record by whom.", through)
		v.Tentative = true
		return v
	}
}

// untolerated returns the node's NoExecute taint that the pod does not tolerate for ever.
func untolerated(pod *corev1.Pod, node *corev1.Node) string {
	if node == nil {
		return ""
	}
	temporary := func(t corev1.Toleration) bool { return t.TolerationSeconds != nil }
	permanent := slices.DeleteFunc(slices.Clone(pod.Spec.Tolerations), temporary)
	evicts := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	const compareNumbers = false // the operators Lt and Gt are alpha
	taint, found := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, permanent, evicts, compareNumbers)
	if !found {
		return ""
	}
	return taint.ToString()
}

func tainted(pod *corev1.Pod, node *corev1.Node) Verdict {
	taint := "a NoExecute taint"
	if found := untolerated(pod, node); found != "" {
		taint = "the taint " + found
	}
	return newVerdict(api.TaintEviction, "controller-manager",
		"Evicted because node %s has %s, which the pod does not tolerate.", pod.Spec.NodeName, taint)
}

// deleted takes the deletion of a controller's pod for that controller's clean-up, since nothing says otherwise. A Job
// is different: its spec and status show each reason that it has to delete a pod.
func deleted(pod *corev1.Pod, e Evidence) Verdict {
	owner := metav1.GetControllerOfNoCopy(pod)
	routine := func(caller, format string, args ...any) Verdict {
		v := newVerdict(api.Deleted, caller, format, args...)
		v.Routine = true
		return v
	}
	job := e.Job
	initiator := nodeInitiator(e.Node)
	graceSkipped := ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0 && ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 1) > 0
	switch {
	case e.Gone && pod.Status.Phase == corev1.PodRunning && graceSkipped:
		return newVerdict(api.Deleted, "unknown", "Force-deleted, without waiting for its containers to stop.")
	case owner != nil && owner.Kind == "Job" && (job == nil || job.DeletionTimestamp != nil):
		return routine("job-controller", `Deleted along with Job "%s".`, owner.Name)
	case job != nil && ptr.Deref(job.Spec.Suspend, false):
		return routine("job-controller", `Deleted because Job "%s" was suspended.`, job.Name)
	case job != nil && endedBy(job, pod, e.DeletedAt):
		return routine("job-controller", `Deleted because Job "%s" had already succeeded or failed.`, job.Name)
	case initiator != "" && initiator != "drain":
		return newVerdict(api.Deleted, initiator, "Deleted while %s was removing node %s.", initiator, pod.Spec.NodeName)
	case owner != nil && job == nil:
		return routine("unknown", "Deleted, as %s does in a scale-down or a rollout.", text.Clean(owner.Kind+` "`+owner.Name+`"`, 320))
	default:
		v := newVerdict(api.Deleted, "unknown", "Deleted before it had finished. Only the audit log records by whom.")
		v.Tentative = job != nil
		return v
	}
}

// endedBy reports whether the Job had ended by that time. Deleting its only pod can fail it within the same second.
func endedBy(job *batchv1.Job, pod *corev1.Pod, at time.Time) bool {
	others := ptr.Deref(job.Spec.Parallelism, 1) > 1 || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
	return others && slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobFailureTarget || c.Type == batchv1.JobSuccessCriteriaMet) && !c.LastTransitionTime.After(at)
	})
}
