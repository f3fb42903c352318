package simulation

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// The aggregator has only an outline of a healthy pod. Nothing may be lost by that.

func TestAPodIsHeldOnlyWhileItIsInTrouble(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.awaitMetric("epitaph_pods_held", 0)
		var pod *corev1.Pod
		w.do(func() {
			pod = w.pod("db-1")
			m.crash(pod)
		})
		w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		w.awaitMetric("epitaph_pods_held", 1)
		w.awaitMetric("epitaph_pods_held", 0)
		w.restartLeader()
		w.do(func() {
			w.demand(unless(w.metric("epitaph_pods_held") == 0, "a new leader holds a pod that has its verdict"))
		})
	})
}

func TestAHealthyJobsPodGetsItsConditionBeforeTheKubeletReports(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.awaitMetric("epitaph_pods_held", 0)
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.report(pod, parse(w, &epitaphv1.Event{}, `container_exit {container_id: %q exit_code: 137
				fatal_signal {number: 9 origin: ORIGIN_KERNEL oom_kill {scope: OOM_SCOPE_CONTAINER}}}`, m.containers[pod.UID].id))
		})
		time.Sleep(time.Second)
		w.do(func() {
			now := w.pod(pod.Name)
			retryable := podstate.Condition(now, api.RetryableCondition)
			w.demand(unless(now.Status.Phase == corev1.PodRunning && retryable.Status == corev1.ConditionFalse, "got %+v", now.Status))
		})
	})
}

func TestAStatusThatLosesAHealthyPodsIDStillFindsItsExit(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.awaitMetric("epitaph_pods_held", 0)
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
				pod.Status.Phase = corev1.PodFailed
				pod.Status.ContainerStatuses[0] = corev1.ContainerStatus{Name: "main", State: corev1.ContainerState{
					Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"},
				}}
			})
		})
		time.Sleep(time.Second)
		w.do(func() { m.crash(pod) })
		w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
	})
}

func TestAHealthyPodThatIsDeletedAtOnceGetsItsVerdict(t *testing.T) {
	for name, relist := range map[string]bool{"in the watch": false, "while no watch runs": true} {
		story(t, name, func(w *world, m *machine) {
			w.awaitMetric("epitaph_pods_held", 0)
			var pod *corev1.Pod
			expired := false
			w.do(func() {
				pod = m.jobPod()
				if relist {
					w.replicas[0].endsWatchOf = "pods"
					w.policy = func(r *fakeapi.Request) error {
						if r.Verb != "watch" || r.Resource != "pods" || expired {
							return nil
						}
						expired = true
						return apierrors.NewResourceExpired("too old")
					}
				}
				m.crash(pod) // and its agent sends no tombstone
				w.api.Remove("pods", pod)
			})
			w.await(func() error {
				records := w.podRecords(pod.UID)
				return unless(len(records) == 1 && records[0].Record.Owner.Name == pod.Name && expired == relist, "got %v", records)
			})
		})
	}
}

func TestAPanicIsActedOnBeforeThePodsAreListed(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var web *corev1.Pod
		w.do(func() {
			set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web-1", OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "web", Controller: new(true)},
			}}}
			w.api.Put("replicasets", set)
			owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: set.Name, UID: set.UID}
			web = w.addPod("web-1-a", m, corev1.RestartPolicyAlways, owner)
			w.policy = func(r *fakeapi.Request) error {
				if r.Name == "" && (r.Resource == "replicasets" || r.Resource == "jobs") {
					return errNetwork
				}
				return nil
			}
		})
		w.restartLeader()
		w.do(func() { m.panic(w.replicas...) })
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "")
		w.do(func() {
			w.demand(unless(w.metric("epitaph_judging") == 0, "the pods were listed"))
			w.demand(unless(w.podRecords(web.UID)[0].Record.Owner.Kind == "Deployment", "got %v", w.podRecords(web.UID)))
			w.policy = nil
		})
		w.await(w.settled)
	})
}

func TestOneNodesErrorHoldsUpNoOther(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		other := w.machines[0]
		w.do(func() {
			w.policy = func(r *fakeapi.Request) error {
				if r.Resource == "nodeepitaphs" && strings.HasPrefix(r.Name, other.name) {
					return errNetwork
				}
				return nil
			}
			other.powerOff()
			m.powerOff()
		})
		time.Sleep(leastReboot)
		w.do(func() {
			other.powerOn(0)
			m.powerOn(0)
		})
		w.awaitRecord(m, api.NodeRebooted, api.OutcomeAnnotated, "")
		w.do(func() { w.policy = nil })
		w.awaitRecord(other, api.NodeRebooted, api.OutcomeAnnotated, "")
	})
}
