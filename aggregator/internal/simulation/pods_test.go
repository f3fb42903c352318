package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/app"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func parse[M proto.Message](w *world, into M, format string, args ...any) M {
	if err := prototext.Unmarshal(fmt.Appendf(nil, format, args...), into); err != nil {
		w.t.Fatal(err)
	}
	return into
}

// awaitVerdict waits for a pod's one record.
func (w *world) awaitVerdict(pod *corev1.Pod, code api.ReasonCode, fault api.Fault, says string) {
	w.t.Helper()
	w.await(func() error {
		records := w.podRecords(pod.UID)
		if len(records) != 1 {
			return fmt.Errorf("%s has %d records", pod.Name, len(records))
		}
		r := records[0].Record
		return unless(r.ReasonCode == code && r.Fault == fault && strings.Contains(r.Reason, says), "the record is %+v", r)
	})
}

// evict is the kubelet's own eviction.
func (m *machine) evict(pod *corev1.Pod, message string) {
	fakeapi.Edit(m.w.api, "pods", m.w.pod(pod.Name), func(pod *corev1.Pod) {
		pod.Status.Phase = corev1.PodFailed
		pod.Status.Reason = "Evicted"
		pod.Status.Message = message
		pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: m.containers[pod.UID].terminated(137, "Error")}
	})
}

const overrun = `storage_overrun {volume: "work" used_bytes: 2147483648 limit_bytes: 1073741824 largest_file: "a.csv" largest_file_bytes: 1024}`

func TestDisks(t *testing.T) {
	story(t, "an overrun outlasts the leader that heard of it", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.report(pod, parse(w, &epitaphv1.Event{}, overrun))
		})
		w.awaitEvent(pod.Name, "StorageLimitPassed", `emptyDir "work" holds 2 GiB, 200% of its sizeLimit of 1 GiB.`)
		w.do(func() {
			w.replicas[0].end(true, 0)
			m.evict(pod, `Usage of EmptyDir volume "work" exceeds the limit "1Gi". `)
		})
		w.awaitVerdict(pod, api.StorageLimitExceeded, api.FaultWorkload, `grew to 2 GiB, past its sizeLimit of 1 GiB. The file "a.csv"`)
		w.await(w.settled)
	})

	story(t, "a neighbour is warned of, and blamed", func(w *world, m *machine) {
		var victim, hog *corev1.Pod
		w.do(func() {
			victim = m.jobPod()
			hog = w.addJobPod(m)
		})
		time.Sleep(time.Second)
		w.do(func() {
			m.report(nil, parse(w, &epitaphv1.Event{}, `filesystem_warning {
				filesystem: "nodefs" resource: "ephemeral-storage" cause: "forecast" capacity: 10240 available: 2048 time_left {seconds: 60}
				growers {pod {uid: %q} per_second: 1024 files {name: "dump" place {kind: "emptyDir" name: "work"} deleted: true}}
				eviction_order {uid: %q}}`, hog.UID, victim.UID))
			m.status = parse(w, &epitaphv1.Status{}, `pressures {resource: "ephemeral-storage" used: 10000 grew: 9000
				pods {key: %q value {held: 9000 grew: 9000}} pods {key: %q value {held: 1}}}`, hog.UID, victim.UID)
		})
		w.awaitEvent(hog.Name, "FillingDisk", `The file "dump" in emptyDir "work", deleted but still open,`)
		w.awaitEvent(victim.Name, "EvictionLikely", "number 1 in the kubelet's eviction order")
		w.awaitEvent(m.name, "DiskFilling", "Growing: pod "+string(hog.UID))
		time.Sleep(2 * time.Second)
		w.do(func() { m.evict(victim, "The node was low on resource: ephemeral-storage. ") })
		w.awaitVerdict(victim, api.DiskPressureEviction, api.FaultNeighbor, "default/"+hog.Name)
	})
}

func TestWhatIsSurvivedGetsAnEventAndNoRecord(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.report(pod, parse(w, &epitaphv1.Event{}, `process_oom {source: "ebpf" kill {victim {name: "worker"}}}`))
			m.report(nil,
				parse(w, &epitaphv1.Event{}, `kernel_report {cause: "warning" message: "WARNING at foo" signature: "warning/foo"}`))
			m.report(nil, parse(w, &epitaphv1.Event{}, `pod_verdict {reason: "made up"}`))
			w.machines[0].report(pod, parse(w, &epitaphv1.Event{}, `process_oom {source: "ebpf" kill {victim {name: "foreign"}}}`))
		})
		w.awaitEvent(pod.Name, "ProcessOOMKilled", `process "worker"`)
		w.awaitEvent(m.name, "KernelReport", "WARNING at foo")
		w.await(w.settled)
		w.do(func() {
			events := fakeapi.List[*corev1.Event](w.api, "events")
			w.demand(unless(len(events) == 2 && len(w.podRecords(pod.UID)) == 0, "the Events are %v", events))
		})
	})
}

func TestTheKubeletsEventsAreEvidence(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			for reason, message := range map[string]string{
				"Unhealthy": "Liveness probe failed: dial tcp 10.1.0.7:80: connect: connection refused", "Killing": "Container main failed liveness probe",
			} {
				w.api.Put("events", &corev1.Event{
					ObjectMeta:     metav1.ObjectMeta{Namespace: pod.Namespace, Name: reason},
					InvolvedObject: corev1.ObjectReference{Kind: "Pod", UID: pod.UID, FieldPath: "spec.containers{main}"},
					Reason:         reason, Message: message, Source: corev1.EventSource{Component: "kubelet"},
					FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
				})
			}
			c := m.containers[pod.UID]
			c.exit = c.terminated(137, "Error")
		})
		w.awaitVerdict(pod, api.ProbeFailed, api.FaultWorkload, `failed its liveness probe (connection refused)`)
	})
}

func remediesOn(o *app.Options) {
	o.Remedies.Culprits = true
	o.Remedies.BackOff = true
}

func (m *machine) threaten(pod *corev1.Pod) {
	m.status = parse(m.w, &epitaphv1.Status{}, `threats {
		filesystem: "nodefs" resource: "ephemeral-storage" capacity: 100000 room: 5000 time_left {seconds: 20} pod_uid: %q
		growth {amount: 50000 per_second: 250} pod_growth {amount: 50000 per_second: 250} pod_holding {held: 50000}}`, pod.UID)
}

func TestRemedies(t *testing.T) {
	story(t, "a pause holds back the eviction for a broken limit", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			w.setPaused(true)
			m.status = parse(w, &epitaphv1.Status{}, "overruns {pod {uid: %q} %s}", pod.UID, overrun)
		})
		w.awaitEvent(pod.Name, "RemedyRefused", "pauses all actions")
		w.do(func() { w.setPaused(false) })
		w.awaitVerdict(pod, api.Remedied, api.FaultWorkload, "past its sizeLimit of 1 GiB")
	}, remediesOn)

	story(t, "a replica that fills the disk goes, and the last one stays", func(w *world, m *machine) {
		var first, last *corev1.Pod
		w.do(func() {
			w.api.Remove("pods", w.pod("db-2"))
			first = w.pod("db-1")
			last = w.pod("db-0")
			m.threaten(first)
		})
		w.awaitVerdict(first, api.Remedied, api.FaultWorkload, "would have reached the kubelet's eviction threshold in 20 s")
		w.do(func() { w.machines[0].threaten(last) })
		w.awaitEvent(last.Name, "RemedyRefused", "last ready replica")
	}, remediesOn)

	story(t, "a refused eviction takes the verdict back", func(w *world, m *machine) {
		w.do(func() {
			refuse := func(*process, *fakeapi.Request) (time.Duration, error) {
				m.status = &epitaphv1.Status{}
				return 0, apierrors.NewTooManyRequests("a budget forbids it", 0)
			}
			w.traps = []*trap{{step: "create pods", pass: 1, spring: refuse}} // the first is the dry run
			m.threaten(w.pod("db-1"))
		})
		w.awaitEvent("db-1", "RemedyRefused", "a budget forbids it")
		w.await(w.settled)
	}, remediesOn)

	story(t, "a clean-exit loop is replaced, and a wrong annotation named", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "worker"}}
			w.api.Put("replicasets", set)
			owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: set.Name, UID: set.UID}
			pod = w.addPod("worker", m, corev1.RestartPolicyAlways, owner)
			fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
				pod.Annotations = map[string]string{api.MaxBackOffAnnotation: "30s"}
				pod.Status.Conditions[0].Status = corev1.ConditionFalse
				status := &pod.Status.ContainerStatuses[0]
				status.RestartCount = 4
				status.LastTerminationState.Terminated = m.containers[pod.UID].terminated(0, "Completed")
				status.State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
					Reason: "CrashLoopBackOff", Message: "back-off 1m20s restarting failed container=main",
				}}
			})
			fakeapi.Edit(w.api, "pods", w.pod("db-0"), func(pod *corev1.Pod) {
				pod.Annotations = map[string]string{
					api.MaxBackOffAnnotation: "soon",
				}
			})
		})
		w.awaitEvent(pod.Name, "RemedyEvicted", "is longer than its max-backoff of 30 s")
		w.awaitEvent("db-0", "InvalidAnnotation", `and is "soon"`)
	}, remediesOn)
}

func TestWhatOthersSayOfANodeReachesTheVerdict(t *testing.T) {
	story(t, "Karpenter's notice, and a detector's condition", func(w *world, m *machine) {
		time.Sleep(5 * time.Minute)
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			w.api.Put("events", &corev1.Event{
				ObjectMeta: below("notice"), InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: m.name, UID: m.node().UID},
				Type: corev1.EventTypeWarning, Reason: "SpotInterrupted", Source: corev1.EventSource{Component: "karpenter"}, LastTimestamp: metav1.Now(),
			})
			m.editNode(func(n *corev1.Node) {
				n.Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/disrupted", Effect: corev1.TaintEffectNoSchedule}}
				n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: "VMEventScheduled", Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
			})
		})
		time.Sleep(2 * time.Second)
		w.do(func() { w.deletePod(pod.Name) })
		w.awaitVerdict(pod, api.Deleted, api.FaultNode, "a spot instance")
		w.awaitVerdict(pod, api.Deleted, api.FaultNode, "VMEventScheduled=True")
	})
}
