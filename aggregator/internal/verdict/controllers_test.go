package verdict

import (
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/cause"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

func caller(user string) piece { return func(e *evidence.Evidence) { e.Caller = user } }

func taintedWith(key string, effect corev1.TaintEffect) piece {
	return node(corev1.NodeSpec{Unschedulable: effect == corev1.TaintEffectNoSchedule, Taints: []corev1.Taint{{Key: key, Effect: effect}}})
}

func condition(kind corev1.PodConditionType, reason, message string) change {
	return func(p *corev1.Pod) {
		p.Status.Conditions = append(p.Status.Conditions,
			corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, Reason: reason, Message: message})
	}
}

// orphaned is as PodGC leaves a pod just before it deletes it: Failed, with its container still running.
func orphaned(p *corev1.Pod) {
	frozen(p)
	p.Status.Phase = corev1.PodFailed
	condition(corev1.DisruptionTarget, "DeletionByPodGC", "PodGC: node no longer exists")(p)
}

// restarted is a pod whose container runs again.
func restarted(p *corev1.Pod) {
	last := p.Status.ContainerStatuses[0].State
	frozen(p)
	always(p)
	status := &p.Status.ContainerStatuses[0]
	status.ContainerID = "containerd://next"
	status.LastTerminationState = last
	status.RestartCount = 1
}

func deathsAmongControllers() map[string]death {
	const operator, ofNode = api.FaultOperator, api.FaultNode
	const replicaSets, argo = "system:serviceaccount:kube-system:replicaset-controller", "system:serviceaccount:argo:argo"
	eviction := disruption("EvictionByEvictionAPI")
	byTaint := disruption("DeletionByTaintManager")
	daemon := ownedBy("DaemonSet")
	cordoned := node(corev1.NodeSpec{Unschedulable: true})
	shutdown := status("Terminated", "Pod was terminated in response to imminent node shutdown.")
	replica := failedPod(1, deleting, always, ownedBy("ReplicaSet"))
	jobs := failedPod(1, deleting, ownedBy("Job"))
	step := failedPod(1, deleting, ownedThrough("argoproj.io/v1alpha1", "Workflow"))
	volcanos := failedPod(1, deleting, ownedThrough("batch.volcano.sh/v1alpha1", "Job"))
	resumedAt := func(second int64) []piece {
		return []piece{job(batchv1.JobSpec{}, batchv1.JobCondition{
			Type: batchv1.JobSuspended, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Unix(second, 0),
		})}
	}
	shrunkAt := func(second int64) []piece {
		return []piece{job(batchv1.JobSpec{}), func(e *evidence.Evidence) { e.JobShrunkAt = time.Unix(second, 0) }}
	}
	return map[string]death{
		"routine: a DaemonSet's pod on a removed node": {failedPod(0, orphaned, daemon), "", nil, api.NodeLost, ofNode, "belongs to that node"},
		"a replica on a removed node":                  {failedPod(0, orphaned, ownedBy("ReplicaSet")), "", nil, api.NodeLost, ofNode, "was removed"},
		"routine: a DaemonSet's pod in a scale-down": {failedPod(1, eviction, daemon), stopped,
			[]piece{taintedWith("ToBeDeletedByClusterAutoscaler", "NoSchedule")}, api.EvictedByAPI, operator, "cluster-autoscaler"},
		"a DaemonSet's pod that is evicted alone": {failedPod(1, eviction, daemon), stopped,
			[]piece{node(corev1.NodeSpec{})}, api.EvictedByAPI, operator, "does not say by whom"},
		"routine: a DaemonSet's pod in a shutdown": {failedPod(1, shutdown, daemon), stopped, nil, api.NodeShutdown, ofNode, "routine"},
		"routine: a drained node's reboot": {failedPod(255, reason("Unknown"), restarted, daemon), "",
			[]piece{cordoned}, api.NodeRebooted, ofNode, "while it was cordoned"},
		"a lost container on a node in service": {failedPod(255, reason("Unknown"), restarted, daemon), "",
			[]piece{node(corev1.NodeSpec{})}, api.Unknown, api.FaultUnknown, "was lost"},
		"a daemon's crash on a cordoned node": {failedPod(1, restarted, daemon), "exit_code: 1",
			[]piece{cordoned}, api.ApplicationError, api.FaultWorkload, "by itself"},

		"routine: a resize": {failedPod(1, restarted), stopped,
			[]piece{event("Killing", "kubelet", "Container main resize requires restart", 99)}, api.PlannedRestart, operator, "in-place resize"},
		"routine: a new image": {failedPod(137, restarted), killedLate,
			[]piece{event("Killing", "kubelet", "Container main definition changed, will be restarted", 70)}, api.PlannedRestart, operator, "new image"},
		"a crash before a resize": {failedPod(1, restarted), "exit_code: 1",
			[]piece{event("Killing", "kubelet", "Container main resize requires restart", 99)}, api.ApplicationError, api.FaultWorkload, ""},
		"routine: RestartAllContainers": {failedPod(137, restarted, func(p *corev1.Pod) {
			p.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
				Reason: "RestartingAllContainers", ExitCode: 137,
			}
		}), "", nil, api.PlannedRestart, operator, "RestartAllContainers"},

		"routine: a Job that has been resumed": {jobs, stopped, resumedAt(80), api.Deleted, operator, "was suspended"},
		"a Job that was resumed long before":   {jobs, stopped, resumedAt(20), api.Deleted, operator, "before it had finished"},
		"routine: a Job's scale-down":          {jobs, stopped, shrunkAt(69), api.Deleted, operator, "parallelism"},
		"a deletion long after a scale-down":   {jobs, stopped, shrunkAt(11), api.Deleted, operator, "before it had finished"},

		"an unreachable node": {failedPod(1, byTaint), stopped,
			[]piece{taintedWith(corev1.TaintNodeUnreachable, "NoExecute")}, api.TaintEviction, ofNode, "was unreachable"},
		"a taint that is gone": {failedPod(1, byTaint), stopped, nil, api.TaintEviction, api.FaultUnknown, "a NoExecute taint"},
		"a spot reclaim": {failedPod(1, eviction), stopped,
			[]piece{taintedWith("aws-node-termination-handler/spot-itn", "NoSchedule")}, api.EvictedByAPI, ofNode, "a spot instance"},
		"scheduled maintenance": {replica, stopped,
			[]piece{taintedWith("aws-node-termination-handler/scheduled-maintenance", "NoSchedule")}, api.Deleted, ofNode, "scheduled maintenance"},
		"the descheduler": {failedPod(1, eviction), stopped, []piece{func(e *evidence.Evidence) {
			e.Events = append(e.Events, evidence.Event{Reason: "LowNodeUtilization", Action: "Descheduled"})
		}}, api.EvictedByAPI, operator, "by the descheduler, for its strategy LowNodeUtilization"},
		"Kueue's preemption": {failedPod(1, deleting, condition(podstate.KueueCondition, "WorkloadEvictedDueToPreempted", "Preempted to accommodate a workload")),
			stopped, nil, api.Preempted, operator, `Preempted by Kueue: "Preempted to accommodate`},
		"Kueue's timeout": {failedPod(1, deleting, condition(podstate.KueueCondition, "WorkloadEvictedDueToPodsReadyTimeout", "Exceeded")),
			stopped, nil, api.Deleted, operator, "Deleted by Kueue"},
		"routine: Kueue suspends a Job": {jobs, stopped, []piece{func(e *evidence.Evidence) {
			job(batchv1.JobSpec{Suspend: new(true)})(e)
			e.Job.Labels = map[string]string{cause.KueueLabel: "team"}
		}}, api.Deleted, operator, "Kueue suspended"},
		"Volcano's preemption": {volcanos, stopped,
			[]piece{event("Evict", "volcano", "Pod is evicted, because of preempt", 70)}, api.Preempted, operator, "by Volcano"},
		"routine: Volcano's Job is not Kubernetes'": {volcanos, stopped, nil, api.Deleted, operator, `probably by its controller, Job "j" of batch.volcano.sh`},

		"a person deletes a replica":           {replica, stopped, []piece{caller("alice")}, api.Deleted, operator, "Deleted by alice."},
		"a tool deletes a replica":             {replica, stopped, []piece{caller(argo)}, api.Deleted, operator, "Deleted by " + argo},
		"routine: its ReplicaSet deletes it":   {replica, stopped, []piece{caller(replicaSets)}, api.Deleted, operator, "scale-down"},
		"routine: an operator deletes its pod": {step, stopped, []piece{caller(argo)}, api.Deleted, operator, "Deleted by " + argo},
		"a person deletes an operator's pod":   {step, stopped, []piece{caller("alice")}, api.Deleted, operator, "Deleted by alice."},
		"a person's eviction":                  {failedPod(1, eviction), stopped, []piece{caller("alice")}, api.EvictedByAPI, operator, "API by alice."},
		"a person's drain": {failedPod(1, eviction), stopped,
			[]piece{cordoned, caller("alice")}, api.EvictedByAPI, operator, "as in a drain. The request came from alice."},
	}
}

func TestTheCallerOutlastsTheLeaderThatSawIt(t *testing.T) {
	d := deaths()["a person deletes a replica"]
	e := d.start()
	e.Caller = "alice"
	early, _ := judge(stillRunning(d.pod), e)
	pod := d.pod.DeepCopy()
	pod.Annotations = early.Annotations(pod, false)
	pod.Status.Conditions = append(pod.Status.Conditions, early.Condition())
	if v, _ := judge(pod, d.start()); v.Caller != "alice" || v.Routine || !v.Supersedes(v.Predecessor(pod)) {
		t.Errorf("got %+v", v)
	}
	pod.Status.Conditions = d.pod.Status.Conditions // as in a copy, which has only the annotations
	if v, _ := judge(pod, d.start()); !v.Routine {
		t.Errorf("got %+v", v)
	}
}

func TestOnlyKubernetesOwnJobsGetTheCondition(t *testing.T) {
	for name, want := range map[string]int{"Volcano's preemption": 0, "a deletion long after a scale-down": 1} {
		d := deaths()[name]
		if got := d.judge(t).JobConditions(d.pod); len(got) != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAFailedDeschedulingIsNoEvidence(t *testing.T) {
	for kind, want := range map[string]bool{corev1.EventTypeNormal: true, corev1.EventTypeWarning: false} {
		if got := evidence.IsEvidence(&corev1.Event{Type: kind, Action: "Descheduled", Reason: "Any"}); got != want {
			t.Errorf("%s: got %v", kind, got)
		}
	}
}

func TestTheExitThatRestartsAllContainersIsTheOneThatCounts(t *testing.T) {
	pod := failedPod(137, running, always, other(ended("o", 42, 90)), condition(corev1.AllContainersRestarting, "", ""))
	if v, _ := judge(pod, evidenceOf(t, killedLate)); v.Container != "other" || v.Routine {
		t.Errorf("got %+v", v)
	}
}

func TestWhoRemovedANode(t *testing.T) {
	spot := []corev1.Taint{{Key: "aws-node-termination-handler/spot-itn"}}
	for says, c := range map[string]struct {
		record api.NodeRecord
		fault  api.Fault
	}{
		"cluster while":                      {api.NodeRecord{}, api.FaultNode},
		"by alice":                           {api.NodeRecord{RemovedBy: "alice"}, api.FaultOperator},
		"by " + evidence.CloudNodeController: {api.NodeRecord{RemovedBy: evidence.CloudNodeController}, api.FaultNode},
		"a spot instance":                    {api.NodeRecord{RemovedBy: "alice", NodeTaints: spot}, api.FaultNode},
	} {
		c.record.ReasonCode = api.NodeLost
		if v := NodeDeath(failedPod(0), evidence.Evidence{Death: &c.record}, false); v.Fault != c.fault || !strings.Contains(v.Reason, says) {
			t.Errorf("%s: got %+v", says, v)
		}
	}
}

func TestADeathKeepsItsDate(t *testing.T) {
	undated := func(p *corev1.Pod) {
		p.CreationTimestamp = metav1.Unix(10, 0)
		p.Status.StartTime = new(metav1.Unix(20, 0))
		p.Status.ContainerStatuses[0].State.Terminated = &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"}
	}
	unready := func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, LastTransitionTime: metav1.Unix(30, 0)},
			{Type: corev1.PodReadyToStartContainers, LastTransitionTime: metav1.Unix(40, 0)},
			{Type: api.RetryableCondition, LastTransitionTime: metav1.Unix(900, 0)},
		}
	}
	evicted := evictedWith("The node was low on resource: memory. ")
	for name, c := range map[string]struct {
		pod        *corev1.Pod
		seen, want int64
	}{
		"by its container":                 {failedPod(1, unready), 500, 100},
		"by its conditions":                {failedPod(1, undated, unready, evicted), 0, 40},
		"by its start":                     {failedPod(1, undated, status("OutOfcpu", "Pod was rejected: no room")), 0, 20},
		"by when it was seen":              {failedPod(1, undated, unready, evicted), 500, 500},
		"not by a container long finished": {failedPod(1, undated, evicted, other(ended("o", 0, 25))), 500, 500},
	} {
		var e evidence.Evidence
		if c.seen > 0 {
			e.EndSeen = time.Unix(c.seen, 0)
		}
		if v, _ := judge(c.pod, e); v.Time.Unix() != c.want {
			t.Errorf("%s: got %d, want %d", name, v.Time.Unix(), c.want)
		}
	}
	if v, _ := judge(failedPod(1, deleting, always), evidence.Evidence{History: podstate.History{DeletedAt: time.Unix(300, 0)}}); v.Time.Unix() != 300 {
		t.Errorf("a pod that was deleted in its back-off ended at %d", v.Time.Unix())
	}
}

func TestSpentRetriesAreAnInput(t *testing.T) {
	const lowOnMemory = "The node was low on resource: memory. "
	for name, c := range map[string]struct {
		pod  *corev1.Pod
		free bool
	}{
		"a preemption":                       {failedPod(1, ownedBy("Job"), status("Preempting", "")), true},
		"an unknown fault, but a disruption": {failedPod(1, ownedBy("Job"), evictedWith(lowOnMemory), condition(corev1.DisruptionTarget, "x", "")), true},
		"an unknown fault":                   {failedPod(1, ownedBy("Job"), evictedWith(lowOnMemory)), false},
		"its own failure":                    {failedPod(1, ownedBy("Job")), false},
	} {
		first, _ := judge(c.pod, evidence.Evidence{})
		last, _ := judge(c.pod, evidence.Evidence{RetriesSpent: true})
		conditions := last.JobConditions(c.pod)
		counts := len(conditions) == 1 && conditions[0].Reason == api.RetriesSpentReason && conditions[0].Status == corev1.ConditionFalse
		if first.FreeRetry != c.free || last.FreeRetry || counts != c.free || last.Supersedes(first.StoredVerdict) != c.free {
			t.Errorf("%s: got %+v, and then %+v", name, first, last)
		}
	}
}
