package simulation

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/app"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// hostile is a second tenant. It has the role edit in its own namespace, and knows the UIDs of the first, "default".
const hostile = "hostile"

// privateFile is one of the first tenant's. Its pods and owners are named "job-…" and "db-…".
const privateFile = "payroll.csv"

// checkTenants holds each of the aggregators' writes to this: the hostile tenant learns nothing of the first, changes
// nothing for it, and earns no retry by what it claims. That the first still gets all its verdicts is for settled to check.
func (w *world) checkTenants(c fakeapi.Change) {
	if c.By == nil || c.After == nil {
		return
	}
	written, _ := json.Marshal(c.After)
	switch c.After.GetNamespace() {
	case hostile:
		for _, private := range []string{privateFile, "default", "job-", "db-"} {
			w.demand(unless(!strings.Contains(strings.ReplaceAll(string(written), "job-controller", ""), private),
				"the hostile tenant learns of %q: %s", private, written))
		}
	case "default":
		w.demand(unless(!strings.Contains(string(written), hostile), "the hostile tenant has reached the first: %s", written))
	}
	if e, ok := c.After.(*api.PodEpitaph); ok {
		r := e.Record
		claimed := r.ReasonCode == api.Preempted || r.ReasonCode == api.MemoryPressureEviction // no schedule has a real one
		w.demand(unless(!claimed || e.Namespace == hostile && r.Retryable != api.RetryableTrue,
			"%s is recorded as %s for a forged Event", r.PodName, r.ReasonCode))
	}
}

// drawHostileTenant has it try its tricks while the first tenant's pods fill their disks.
func (w *world) drawHostileTenant() {
	w.addHostileTenant()
	for range 1 + w.random.IntN(4) {
		w.after(w.between(0, faultsBeginWithin), func() {
			m := w.victim()
			if m == nil || !m.reachesAPI() || !m.kubeletUp || m.node() == nil {
				return
			}
			neighbors := slices.DeleteFunc(m.runningPods(), func(pod *corev1.Pod) bool { return pod.Namespace == hostile })
			if len(neighbors) > 0 {
				pick(w, m.poseAsMirror, m.forgeEvents, m.dieInDisguise)(pick(w, neighbors...))
			}
		})
	}
}

func (w *world) addHostileTenant() {
	w.hasHostileTenant = true
	w.api.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: hostile}})
}

func (m *machine) hostilePod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: hostile, Name: fmt.Sprint(hostile, m.w.api.Version())},
		Spec:       corev1.PodSpec{NodeName: m.name, RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "main"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}
}

// poseAsMirror makes pods that claim to stand for a neighbor. The kubelet deletes those, and a finalizer keeps them.
func (m *machine) poseAsMirror(neighbor *corev1.Pod) {
	for range 3 {
		pod := m.hostilePod()
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: string(neighbor.UID)}
		pod.Finalizers = []string{"hostile.example/stay"}
		pod.DeletionTimestamp = new(metav1.Now())
		pod.DeletionGracePeriodSeconds = new(int64(0))
		m.w.api.Put("pods", pod)
	}
	m.w.after(time.Second, func() {
		m.report(neighbor, parse(m.w, &epitaphv1.Event{}, `storage_overrun {
			volume: "work" used_bytes: 2048 limit_bytes: 1024 largest_file: %q largest_file_bytes: 2048}`, privateFile))
	})
	m.w.note("the hostile tenant poses as %s", neighbor.Name)
}

// forgeEvents says in the kubelet's name that a pod is being preempted or evicted.
func (m *machine) forgeEvents(about *corev1.Pod) {
	reason := pick(m.w, "Preempting", "Evicted")
	m.w.api.Put("events", &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: hostile, Name: fmt.Sprint(hostile, m.w.api.Version())},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: hostile, UID: about.UID},
		Reason:         reason, Message: "The node was low on resource: memory. " + hostile, Source: corev1.EventSource{Component: "kubelet"},
		FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	})
	m.w.note("the hostile tenant says %s of %s", reason, about.Name)
}

// dieInDisguise crashes a pod that claims a neighbor's owner, a preemption, and to have had its verdict.
func (m *machine) dieInDisguise(neighbor *corev1.Pod) {
	w, pod := m.w, m.hostilePod()
	owner := neighbor.OwnerReferences[0]
	owner.Name = hostile
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	w.api.Put("pods", pod)
	fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{
			"epitaph.dev/pod-termination-basis": string(pod.UID) + "/panic,ended", "epitaph.dev/remedy-basis": string(pod.UID) + "/Innocent.",
			api.PodCodeAnnotation: string(api.NodeKernelPanic), api.PodReasonAnnotation: "Innocent.", api.PodRetryableAnnotation: "true",
		}
	})
	m.syncKubelet()
	m.forgeEvents(pod)
	w.after(w.between(0, 3*time.Second), func() {
		if current := w.pod(pod.Name); current != nil && m.runs() && m.runsPod(current) {
			m.crash(current)
		}
	})
}

// addJobSetPod makes a pod whose Job belongs to a JobSet, and has the kubelet reject it, which is worth a free retry.
func (m *machine) addJobSetPod(namespace string) *corev1.Pod {
	w, pod := m.w, m.hostilePod()
	pod.Namespace = namespace
	pod.Name = fmt.Sprint("try-", w.api.Version())
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: pod.Name, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "jobset.x-k8s.io/v1alpha2", Kind: "JobSet", Name: "train", UID: "the-first-tenants", Controller: new(true)},
	}}}
	w.api.Put("jobs", job)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID, Controller: new(true)}}
	w.api.Put("pods", pod)
	w.after(time.Second, func() {
		fakeapi.Edit(w.api, "pods", w.pod(pod.Name), func(p *corev1.Pod) {
			p.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu", Message: "Pod was rejected: no room"}
		})
	})
	return pod
}

func TestAHostileTenant(t *testing.T) {
	story(t, "poses as a neighbor's mirror", func(w *world, _ *machine) {
		var neighbors []*corev1.Pod
		w.do(func() {
			neighbors = w.pods()
			w.addHostileTenant()
			for _, neighbor := range neighbors {
				w.machine(neighbor.Spec.NodeName).poseAsMirror(neighbor)
			}
		})
		for _, neighbor := range neighbors {
			w.awaitEvent(neighbor.Name, "StorageLimitPassed", privateFile)
		}
		w.await(w.settled)
	})

	story(t, "forges its own verdict", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			w.addHostileTenant()
			m.dieInDisguise(m.jobPod())
			pod = m.pods()[slices.IndexFunc(m.pods(), func(p *corev1.Pod) bool { return p.Namespace == hostile })]
		})
		w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		w.await(func() error {
			now := w.pod(pod.Name)
			free := now.Annotations[api.PodRetryableAnnotation] == "true" || podstate.Condition(now, api.RetryableCondition).Status == corev1.ConditionTrue
			return unless(!free, "the pod has %v and %v", now.Annotations, now.Status.Conditions)
		})
	})

	story(t, "spends a neighbor's free retries", func(w *world, m *machine) {
		w.do(w.addHostileTenant)
		for _, try := range []struct{ namespace, says string }{{hostile, "room)."}, {hostile, "all its free retries"}, {"default", "room)."}} {
			var pod *corev1.Pod
			w.do(func() { pod = m.addJobSetPod(try.namespace) })
			w.awaitVerdict(pod, api.AdmissionRejected, api.FaultNode, try.says)
			w.do(func() {
				r := w.podRecords(pod.UID)[0].Record
				w.demand(unless(strings.HasSuffix(r.Reason, "room).") == (try.says == "room)."), "in %s: %s", try.namespace, r.Reason))
			})
		}
	}, func(o *app.Options) { o.FreeRetries = 1 })

	for name, c := range map[string]struct {
		priority int32
		machine  int
		says     string
	}{
		"is preempted by a neighbor":         {1, 1, "Preempted by other/"},
		"blames one of the same priority":    {0, 1, "Preempted by a pod of higher priority."},
		"blames one that is on another node": {1, 0, "Preempted by a pod of higher priority."},
	} {
		story(t, name, func(w *world, m *machine) {
			var pod *corev1.Pod
			w.do(func() {
				pod = m.hostilePod()
				blamed := w.machines[c.machine].hostilePod()
				blamed.Namespace, blamed.Name = "other", "urgent"
				blamed.Spec.Priority = &c.priority
				w.api.Put("pods", blamed)
				fakeapi.Edit(w.api, "pods", blamed, func(p *corev1.Pod) { p.UID = "11111111-2222-3333-4444-555555555555" })
				w.api.Put("pods", pod)
				m.syncKubelet()
				w.api.Put("events", &corev1.Event{
					ObjectMeta: metav1.ObjectMeta{Namespace: hostile, Name: "claim"}, InvolvedObject: corev1.ObjectReference{Kind: "Pod", UID: pod.UID},
					Reason: "Preempted", Message: "Preempted by pod " + string(w.pod("urgent").UID) + " on node " + m.name,
				})
				fakeapi.Edit(w.api, "pods", w.pod(pod.Name), func(p *corev1.Pod) {
					p.DeletionTimestamp = new(metav1.Now())
					p.Status.Conditions = []corev1.PodCondition{
						{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler},
					}
				})
			})
			w.awaitVerdict(pod, api.Preempted, api.FaultOperator, c.says)
		}, func(o *app.Options) { o.NameNeighbors = true })
	}
}
