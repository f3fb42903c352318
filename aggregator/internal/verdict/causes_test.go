package verdict

import (
	"maps"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	killedLate = `exit_code: 137 stop_signal {number: 15 origin: ORIGIN_OUTSIDE sender {name: "runc"} before_exit {seconds: 30}}
		fatal_signal {number: 9 origin: ORIGIN_OUTSIDE sender {name: "runc"}}`
	winner = "11111111-2222-3333-4444-555555555555"
)

// piece adds one piece of evidence.
type piece func(*evidence.Evidence)

// death is a pod, its kernel evidence, the rest of its evidence, and what all of that must come to.
type death struct {
	pod      *corev1.Pod
	exit     string
	pieces   []piece
	code     api.ReasonCode
	fault    api.Fault
	sentence string
}

func event(reason, source, message string, second int64) piece {
	return func(e *evidence.Evidence) {
		at := time.Unix(second, 0)
		e.Events = append(e.Events, evidence.Event{Reason: reason, Source: source, Message: message, Container: "main", First: at, Last: at}.SplitOutput())
	}
}

func share(resource string, own, largest int64) piece {
	return func(e *evidence.Evidence) {
		pods := map[string]*epitaphv1.Holding{"own": {Held: own << 20}, winner: {Held: largest << 20}}
		e.Shares = map[string]evidence.Share{resource: evidence.SharesOf(&epitaphv1.Pressure{Used: 1000 << 20, Pods: pods})["own"]}
	}
}

func node(spec corev1.NodeSpec) piece {
	return func(e *evidence.Evidence) {
		e.Node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Spec: spec}
	}
}

func job(spec batchv1.JobSpec, conditions ...batchv1.JobCondition) piece {
	return func(e *evidence.Evidence) {
		e.Job = &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "j"}, Spec: spec, Status: batchv1.JobStatus{
			StartTime: new(metav1.Unix(10, 0)), Conditions: conditions,
		}}
	}
}

func logged(id string, scope epitaphv1.OOMScope, second int64) piece {
	return func(e *evidence.Evidence) {
		e.OOMs = append(e.OOMs, evidence.OOM{
			Time: time.Unix(second, 0), ProcessOOM: &epitaphv1.ProcessOOM{ContainerId: id, Source: "kmsg", Kill: &epitaphv1.OOMKill{Scope: scope}},
		})
	}
}

func ownedBy(kind string) change {
	if kind == "Job" {
		return ownedThrough("batch/v1", kind)
	}
	return ownedThrough("apps/v1", kind)
}

func ownedThrough(apiVersion, kind string) change {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "j", Controller: new(true)}}
	}
}

func disruption(reason string) change {
	return func(p *corev1.Pod) {
		deleting(p)
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason}}
	}
}

func status(reason, message string) change {
	return func(p *corev1.Pod) { p.Status.Reason, p.Status.Message = reason, message }
}

func succeeded(p *corev1.Pod) { p.Status.Phase = corev1.PodSucceeded }

func nodeOOM(usedMiB string) string {
	return `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_NODE limit_bytes: 1000000000 used_bytes: ` + usedMiB + `000000}}`
}

// Each pod's container ends at second 100, and each deletion is asked for at second 70.
func deaths() map[string]death {
	const workload, operator, neighbor = api.FaultWorkload, api.FaultOperator, api.FaultNeighbor
	const lowOnMemory = "The node was low on resource: memory. "
	liveness := []piece{
		event("Killing", "kubelet", "Container main failed liveness probe", 70),
		event("Unhealthy", "kubelet", "Liveness probe failed: first", 50),
		event("Unhealthy", "kubelet", "Liveness probe failed: HTTP probe failed with statuscode: 503", 70),
	}
	unexplained := []piece{liveness[2], event("Killing", "kubelet", "Stopping container main", 70)}
	eviction := disruption("EvictionByEvictionAPI")
	all := map[string]death{
		"a liveness kill": {failedPod(137, probed), killedLate, liveness, api.ProbeFailed, workload,
			`failed its liveness probe (HTTP 503), and the kubelet stopped it. It did not exit, and was killed 30 s after SIGTERM.`},
		"a liveness kill and a restart": {failedPod(137, probed, running, always), killedLate, liveness, api.ProbeFailed, workload, "HTTP 503"},
		"a liveness kill, no agent":     {failedPod(137, probed), "", liveness, api.ProbeFailed, workload, "from the API alone"},
		"a startup kill that exits 0": {failedPod(0, succeeded), strings.Replace(stopped, "exit_code: 1", "", 1),
			[]piece{event("Killing", "kubelet", "Container main failed startup probe", 99)}, api.ProbeFailed, workload, "startup probe"},
		"a liveness kill that stops the pod": {failedPod(137, probed), killedLate, unexplained, api.ProbeFailed, workload, "HTTP 503"},
		"a deletion after a failed probe":    {failedPod(137, probed, deleting), killedLate, unexplained, api.Deleted, operator, ""},
		"exit 137 amid probe kills":          {failedPod(137, probed), "exit_code: 137", liveness, api.ApplicationError, workload, "by itself"},
		"a later run's probe kill": {failedPod(1), stopped, []piece{
			event("Killing", "kubelet", "Container main failed liveness probe", 200),
		},
			api.Unknown, api.FaultUnknown, "for no reason"},

		"a logged OOM": {failedPod(137, reason("OOMKilled")), "", []piece{
			logged("", 0, 100), logged("id", epitaphv1.OOMScope_OOM_SCOPE_CONTAINER, 99),
		}, api.ContainerOOM, workload, "64 MiB"},
		"an old logged OOM": {failedPod(137, reason("OOMKilled")), "", []piece{
			logged("id", epitaphv1.OOMScope_OOM_SCOPE_CONTAINER, 20),
		}, api.Unknown, api.FaultUnknown, "OOM kill"},
		"a node OOM's victim":   {failedPod(137), nodeOOM("5"), nil, api.NodeOOM, neighbor, "It used 4.8 MiB of 953.7 MiB"},
		"a node OOM's cause":    {failedPod(137), nodeOOM("700"), nil, api.NodeOOM, workload, "had requested 0 bytes"},
		"a node OOM in between": {failedPod(137), nodeOOM("100"), nil, api.NodeOOM, api.FaultUnknown, ""},

		"a bystander": {failedPod(137, evictedWith(lowOnMemory)), killedLate, []piece{share("memory", 1, 800)}, api.MemoryPressureEviction, neighbor,
			`This pod used 1 MiB; another pod held 800 MiB of the 1000 MiB in use. Container "main" did not exit`},
		"a culprit":             {failedPod(137, evictedWith(lowOnMemory)), killedLate, []piece{share("memory", 800, 1)}, api.MemoryPressureEviction, workload, "held 800 MiB"},
		"pressure and no agent": {failedPod(137, evictedWith(lowOnMemory)), "", nil, api.MemoryPressureEviction, api.FaultUnknown, "API alone"},
		"an evicted pod that exits 0": {failedPod(0, succeeded), "", []piece{
			event("Evicted", "kubelet", "The node was low on resource: pids. ", 99),
		},
			api.PIDPressureEviction, api.FaultUnknown, "PID pressure"},
		"a rejection called Evicted": {failedPod(1, evictedWith("Pod was rejected: The node had condition: [DiskPressure]. ")), "", nil, api.AdmissionRejected, api.FaultNode, "DiskPressure"},
		"a shutdown":                 {failedPod(1, status("Terminated", "Pod was terminated in response to imminent node shutdown.")), stopped, nil, api.NodeShutdown, api.FaultNode, ""},
		"a shutdown with exit 0": {failedPod(0, succeeded, disruption("TerminationByKubelet"), func(p *corev1.Pod) {
			p.Status.Conditions[0].Message = "Pod was terminated in response to imminent node shutdown."
		}), "", nil, api.NodeShutdown, api.FaultNode, "was shutting down"},
		"the kubelet's preemption": {failedPod(1, status("Preempting", "")), stopped, nil, api.Preempted, operator, "critical pod"},

		"a preemption": {failedPod(137, disruption("PreemptionByScheduler")), killedLate, []piece{
			event("Preempted", "s", "Preempted by pod "+winner+" on node n", 70),
		},
			api.Preempted, operator,
			`Preempted by ns/hog, which has a higher priority. Container "main" did not exit, and was killed 30 s after SIGTERM.`},
		"a drain": {failedPod(1, eviction), stopped, []piece{
			node(corev1.NodeSpec{Unschedulable: true}),
		}, api.EvictedByAPI, operator, "as in a drain"},
		"a consolidation": {failedPod(1, eviction), stopped, []piece{
			node(corev1.NodeSpec{
				Taints: []corev1.Taint{{Key: "karpenter.sh/disrupted"}},
			}), event("Evicted", "karpenter", "Evicted pod: Underutilized", 70),
		}, api.EvictedByAPI, operator, `by karpenter: "Evicted pod: Underutilized"`},
		"a taint": {failedPod(1, disruption("DeletionByTaintManager")), stopped,
			[]piece{
				node(corev1.NodeSpec{Taints: []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}, {Key: "repair", Effect: "NoExecute"}}}),
			}, api.TaintEviction, operator, "repair:NoExecute"},
		"a crash before a drain": {failedPod(1, eviction), "exit_code: 1", []piece{
			node(corev1.NodeSpec{Unschedulable: true}),
		}, api.ApplicationError, workload, ""},

		"a Job's deadline": {failedPod(137, deleting, ownedBy("Job"), other(ended("o", 0, 30))), killedLate, []piece{
			job(batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(60))}),
		},
			api.DeadlineExceeded, workload,
			`Container "other" had exited with code 0, 40 s before the deadline, but container "main" kept the pod alive`},
		"before a Job's deadline": {failedPod(1, deleting, ownedBy("Job")), stopped, []piece{
			job(batchv1.JobSpec{ActiveDeadlineSeconds: new(int64(61))}),
		}, api.Deleted, operator, "before it had finished"},
		"routine: a suspended Job": {failedPod(1, deleting, ownedBy("Job")), stopped, []piece{
			job(batchv1.JobSpec{Suspend: new(true)}),
		}, api.Deleted, operator, "was suspended"},
		"routine: a failed Job's sibling": {failedPod(1, deleting, ownedBy("Job")), stopped,
			[]piece{job(batchv1.JobSpec{Parallelism: new(int32(2))}, batchv1.JobCondition{
				Type: batchv1.JobFailureTarget, LastTransitionTime: metav1.Unix(70, 0),
			})},
			api.Deleted, operator, "had already succeeded or failed"},
		"routine: a scale-down": {failedPod(1, deleting, always, ownedBy("ReplicaSet")), stopped, nil, api.Deleted, operator, "scale-down"},

		"a clean-exit loop": {failedPod(0, running, always, func(p *corev1.Pod) {
			s := &p.Status.ContainerStatuses[0]
			s.LastTerminationState = s.State
			s.State = corev1.ContainerState{
				Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "back-off 1m20s restarting failed container"},
			}
		}), "lifetime {seconds: 20}", nil, api.Completed, api.FaultNone, "waits 80 s before each start, so it loses 80% of its time"},
	}
	maps.Copy(all, deathsAmongControllers())
	maps.Copy(all, deathsOnTheNode())
	return all
}

// start is what is known from the pod's own versions.
func (d death) start() evidence.Evidence {
	e := evidence.Evidence{NameNeighbors: true, Preemptor: func(uid string) evidence.Neighbor { return evidence.Neighbor{UID: uid, Namespace: "ns", Name: "hog"} }}
	if d.pod.DeletionTimestamp != nil {
		e.DeletedAt = time.Unix(70, 0)
	}
	return e
}

func (d death) allPieces(t *testing.T) []piece {
	exits := evidenceOf(t, d.exit).Exits
	addOwn := func(e *evidence.Evidence) {
		if exits != nil {
			addExit(e, "id", exits["id"], 100)
		}
	}
	return append([]piece{addOwn}, d.pieces...)
}

func addExit(e *evidence.Evidence, id string, exit *epitaphv1.ContainerExit, second int64) {
	if e.Exits == nil {
		e.Exits = map[string]*epitaphv1.ContainerExit{}
		e.ExitTimes = map[string]time.Time{}
	}
	e.Exits[id] = exit
	e.ExitTimes[id] = time.Unix(second, 0)
}

func (d death) judge(t *testing.T) Verdict {
	e := d.start()
	for _, add := range d.allPieces(t) {
		add(&e)
	}
	v, _ := judge(d.pod, e)
	return v
}

func TestCauses(t *testing.T) {
	for name, d := range deaths() {
		v := d.judge(t)
		routine := strings.HasPrefix(name, "routine: ")
		if v.Code != d.code || v.Fault != d.fault || !strings.Contains(v.Reason, d.sentence) || v.Routine != routine {
			t.Errorf("%s: got %+v, want %s, %s and %q", name, v, d.code, d.fault, d.sentence)
		}
	}
}

func TestADeletedMirrorIsNoDeath(t *testing.T) {
	pod := failedPod(0, running, always, deleting)
	pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{}
	if v, ok := judge(pod, evidence.Evidence{History: podstate.History{Gone: true, DeletedAt: time.Unix(70, 0)}}); ok {
		t.Errorf("got %+v", v)
	}
}

func TestAJobsPodIsForewarned(t *testing.T) {
	pod := failedPod(0, running, ownedBy("Job"))
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for exit, want := range map[string]corev1.ConditionStatus{
		`exit_code: 137 fatal_signal {number: 9 origin: ORIGIN_OUTSIDE sender {name: "sh"}}`: corev1.ConditionTrue,
		`exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}}`:      corev1.ConditionFalse,
		`exit_code: 1`: "",
		stopped:        "",
	} {
		v, ok := judge(pod, evidenceOf(t, exit))
		var got corev1.ConditionStatus
		for _, c := range v.JobConditions(pod) {
			got = c.Status
		}
		if !ok || v.Stage != podstate.Failing || got != want {
			t.Errorf("%s: got %q from %+v, want %q", exit, got, v, want)
		}
	}
}
