package verdict

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// byControlPlane judges a pod that was deleted before it had ended.
func byControlPlane(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	disruption := podstate.Condition(pod, corev1.DisruptionTarget)
	if disruption.Status != corev1.ConditionTrue {
		disruption = corev1.PodCondition{}
	}
	if disruption.Reason == "DeletionByPodGC" && !slices.ContainsFunc(runs, run.failsPod) { // it fails a pod before it deletes it
		return nodeLost(pod.Spec.NodeName, ""), true
	}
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
	at := e.DeletedAt
	if at.IsZero() {
		at = disruption.LastTransitionTime.Time
	}
	if at.IsZero() && !slices.ContainsFunc(runs, run.stoppedByRuntime) || endedFirst(runs, e, at) {
		return Verdict{}, false
	}

	if v, ok := byBatchScheduler(pod, e); ok {
		return v, true
	}
	caller := cmp.Or(e.Caller, storedCaller(pod))
	switch disruption.Reason {
	case "":
		return deleted(pod, e).deletedBy(caller, pod, e), true
	case corev1.PodReasonPreemptionByScheduler:
		return preempted(pod, e), true
	case "EvictionByEvictionAPI":
		return evictedByAPI(e).evictedBy(caller), true
	case "DeletionByTaintManager":
		return tainted(pod, e.Node), true
	case "DeletionByPodGC":
		return nodeLost(pod.Spec.NodeName, ""), true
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
	var winner Neighbor
	if ok {
		winner = e.Preemptor(preemptor.FindStringSubmatch(event.Message)[1])
	}
	if winner.UID == "" {
		v := newVerdict(api.Preempted, "scheduler", "Preempted by a pod of higher priority.")
		v.Tentative = true
		return v
	}
	culprit, phrase := e.culprit(pod, winner)
	v := newVerdict(api.Preempted, "scheduler", "Preempted by %s, which has a higher priority.", phrase)
	v.Culprit = culprit
	v.basis = []string{"preemptor"}
	return v
}

// byBatchScheduler judges a pod that Kueue or Volcano has taken away.
func byBatchScheduler(pod *corev1.Pod, e Evidence) (Verdict, bool) {
	if c := podstate.Condition(pod, podstate.KueueCondition); c.Status == corev1.ConditionTrue {
		if strings.Contains(c.Reason, "Preempted") {
			return newVerdict(api.Preempted, "kueue", `Preempted by Kueue: "%s".`, quote(c.Message)), true
		}
		return newVerdict(api.Deleted, "kueue", "Deleted by Kueue (%s: %s).", quote(c.Reason), quote(c.Message)), true
	}
	const volcanoSays = "Pod is evicted, because of "
	event, ok := e.latest(func(event Event) bool {
		return event.Reason == "Evict" && strings.HasPrefix(event.Message, volcanoSays)
	})
	switch action := strings.TrimPrefix(event.Message, volcanoSays); {
	case !ok:
		return Verdict{}, false
	case action == "preempt":
		return newVerdict(api.Preempted, "volcano", "Preempted by Volcano, for a job of higher priority."), true
	case action == "reclaim":
		return newVerdict(api.Preempted, "volcano", "Preempted by Volcano, to give another queue its share."), true
	default:
		return newVerdict(api.Deleted, "volcano", "Deleted by Volcano (%s).", quote(action)), true
	}
}

const throughEvictionAPI = "Evicted through the Eviction API"

// evictors are the tools that an Event may name as the caller. It could name any person.
var evictors = []string{"karpenter", "cluster-autoscaler", "vpa-updater"}

func evictedByAPI(e Evidence) Verdict {
	strategy, isDescheduled := e.latest(func(event Event) bool { return event.Action == descheduled })
	event, told := e.latest(func(event Event) bool {
		return event.Source != "kubelet" && slices.Contains([]string{"Evicted", "ScaleDown", "EvictedByVPA", "EvictedPod"}, event.Reason)
	})
	switch initiator := nodeInitiator(e.Node); {
	case isDescheduled:
		return newVerdict(api.EvictedByAPI, "descheduler", "%s by the descheduler, for its strategy %s.", throughEvictionAPI, quote(strategy.Reason))
	case told && slices.Contains(evictors, event.Source):
		return newVerdict(api.EvictedByAPI, event.Source, `%s by %s: "%s".`, throughEvictionAPI, event.Source, quote(event.Message))
	case initiator == "drain":
		return newVerdict(api.EvictedByAPI, initiator, "%s while node %s was cordoned, as in a drain.", throughEvictionAPI, e.Node.Name)
	case initiator != "":
		return newVerdict(api.EvictedByAPI, initiator, "%s while %s was removing node %s.", throughEvictionAPI, initiator, e.Node.Name)
	case told && event.Source != "":
		return newVerdict(api.EvictedByAPI, "unknown", `%s. An Event that names %s as its source says: "%s".`,
			throughEvictionAPI, event.Source, quote(event.Message))
	default:
		v := newVerdict(api.EvictedByAPI, "unknown", "%s. %s", throughEvictionAPI, callerUnknown)
		v.Tentative = true
		return v
	}
}
