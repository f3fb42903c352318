package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/app"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// metric adds up the leader's series of one name.
func (w *world) metric(name string) (sum float64) {
	families, err := w.leader().process.registry.Gather()
	if err != nil {
		w.t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name {
				sum += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return sum
}

func (w *world) awaitMetric(name string, want float64) {
	w.t.Helper()
	w.await(func() error { return unless(w.metric(name) == want, "%s is %v, want %v", name, w.metric(name), want) })
}

var (
	errDenied      = apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New(`admission webhook "tenant" denied the request`))
	errWebhookDown = apierrors.NewInternalError(errors.New(`failed calling webhook "tenant"`))
)

// deny refuses the steps, such as "delete pods", for objects whose name begins so.
func (w *world) deny(name string, answer error, steps ...string) {
	w.policy = func(r *fakeapi.Request) error {
		if slices.Contains(steps, r.Verb+" "+r.Resource) && strings.HasPrefix(r.Name, name) {
			return answer
		}
		return nil
	}
}

func TestASequenceEndsWhateverAPolicyDenies(t *testing.T) {
	for _, steps := range [][]string{{"patch pods"}, {"delete pods"}, {"patch pods", "delete pods"}} {
		for _, answer := range []error{errDenied, errWebhookDown} {
			story(t, fmt.Sprint(steps, answer), func(w *world, m *machine) {
				var pods []*corev1.Pod
				w.do(func() {
					pods = m.pods()
					w.deny("db-1", answer, steps...)
					m.panic(w.replicas...)
				})
				w.awaitEvent(m.name, "NodeKernelPanic", "simulated")
				w.do(func() { w.demand(unless(m.node() != nil, "the panic was announced only at the end")) })
				r := w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "denied a write to 1 of the pods")
				if !strings.Contains(r.Pods[0].Denial, "tenant") || r.Pods[1].Denial != "" {
					w.t.Errorf("got %+v", r.Pods)
				}
				w.awaitEvent(wire.Service, api.WriteDeniedReason, "the pod default/db-1")
				time.Sleep(5 * time.Minute)
				w.await(w.settled)
				for _, pod := range pods {
					w.awaitVerdict(pod, api.NodeKernelPanic, api.FaultNode, "simulated")
				}
				w.awaitMetric("epitaph_pod_terminations_total", 2)
				w.awaitMetric("epitaph_node_verdicts_total", 1)
			})
		}
	}

	story(t, "a denial that ends in time leaves no trace", func(w *world, m *machine) {
		w.do(func() {
			w.deny("db-1", errDenied, "delete pods")
			w.after(7*time.Second, func() { w.policy = nil })
			m.panic(w.replicas...)
		})
		if r := w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, ""); strings.Contains(r.OutcomeReason, "denied") {
			w.t.Errorf("got %+v", r)
		}
	})

	story(t, "a machine that returns meanwhile keeps its Node", func(w *world, m *machine) {
		w.do(func() {
			w.deny("db-1", errDenied, "patch pods", "delete pods")
			w.after(7*time.Second, func() { m.powerOn(0) })
			m.panic(w.replicas...)
		})
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeCancelled, "alive")
		w.await(w.settled)
	})

	for step, want := range map[string]api.Outcome{"delete nodes": api.OutcomeTainted, "patch nodes": api.OutcomeAnnotated} {
		story(t, step, func(w *world, m *machine) {
			w.do(func() {
				w.deny(m.name, errDenied, step)
				m.panic(w.replicas...)
			})
			w.awaitRecord(m, api.NodeKernelPanic, want, "the Node was denied")
			w.awaitEvent(wire.Service, api.WriteDeniedReason, "the node "+m.name)
		})
	}
}

func TestAPanicIsToldOfWithoutTheCRDs(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.do(func() {
			w.deny("", apierrors.NewNotFound(api.GroupVersion.WithResource("nodeepitaphs").GroupResource(), ""), "create nodeepitaphs")
			m.panic(w.replicas...)
		})
		w.awaitEvent(m.name, "NodeKernelPanic", "simulated")
		w.awaitEvent(wire.Service, api.SequenceStuckReason, "store the NodeEpitaph")
		w.awaitMetric("epitaph_panics_stuck", 1)
		w.do(func() { w.policy = nil })
		w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "")
		w.awaitMetric("epitaph_panics_stuck", 0)
		w.awaitMetric("epitaph_node_verdicts_total", 1)
	})
}

func TestADeniedVerdictIsCountedAndStillAnnounced(t *testing.T) {
	for _, answer := range []error{errDenied, errWebhookDown} {
		story(t, answer.Error(), func(w *world, m *machine) {
			var pod *corev1.Pod
			w.do(func() {
				pod = m.jobPod()
				w.deny(pod.Name, answer, "patch pods")
				m.crash(pod)
			})
			w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
			w.awaitEvent(pod.Name, "Crashed", "SIGSEGV")
			w.awaitMetric("epitaph_writes_denied_total", 1)
			w.awaitMetric("epitaph_pods_without_room_total", 0)
		})
	}
}

func TestNoEventHidesOneOfAnotherReason(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		const flood = 1500
		for i := range flood {
			w.do(func() {
				m.report(nil, parse(w, &epitaphv1.Event{}, `kernel_report {cause: "warning" message: "number %d"}`, i))
			})
			time.Sleep(time.Millisecond)
		}
		w.await(w.settled)
		w.do(func() { m.panic(w.replicas...) })
		w.awaitEvent(m.name, "NodeKernelPanic", "simulated")
		w.await(func() error {
			stored := 0
			for _, e := range fakeapi.List[*corev1.Event](w.api, "events") {
				if e.Reason == "KernelReport" {
					stored += int(e.Count)
				}
			}
			dropped := int(w.metric("epitaph_events_dropped_total"))
			return unless(stored+dropped == flood, "%d Events are stored, and %d counted as dropped", stored, dropped)
		})
	})
}

func TestAPodMadeAfterThePanicIsInNoRecord(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var late *corev1.Pod
		w.do(func() {
			m.panic(w.replicas...)
			w.after(1500*time.Millisecond, func() { late = w.addJobPod(m) })
		})
		r := w.awaitRecord(m, api.NodeKernelPanic, api.OutcomeDeleted, "")
		time.Sleep(5 * time.Minute)
		w.do(func() {
			records := fakeapi.List[*api.PodEpitaph](w.api, "podepitaphs")
			agree := r.PodCount == 2 && len(r.Pods) == 2 && len(records) == 2 && w.metric("epitaph_pod_terminations_total") == 2
			w.demand(unless(agree && w.pod(late.Name) == nil, "got %+v, and %d records of pods", r, len(records)))
		})
	})
}

func TestEachOwnerGetsItsPodItsOwnWay(t *testing.T) {
	for _, mode := range []api.Outcome{api.OutcomeDeleted, api.OutcomeTainted} {
		story(t, string(mode), func(w *world, m *machine) {
			failed := map[string]bool{}
			var pods []*corev1.Pod
			w.do(func() {
				for name, owner := range map[string]metav1.OwnerReference{
					"argo":   {APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow"},
					"tekton": {APIVersion: "tekton.dev/v1", Kind: "TaskRun"},
					"flyte":  {APIVersion: "flyte.lyft.com/v1alpha1", Kind: "flyteworkflow"},
					"spark":  {APIVersion: "v1", Kind: "Pod"},
				} {
					pods = append(pods, w.addPod(name, m, corev1.RestartPolicyNever, owner))
				}
				fakeapi.Edit(w.api, "pods", w.pod("argo"), func(p *corev1.Pod) { p.Labels = map[string]string{"workflows.argoproj.io/workflow": "w"} })
				fakeapi.Edit(w.api, "pods", w.pod("spark"), func(p *corev1.Pod) { p.Labels = map[string]string{"spark-role": "executor"} })
				if mode == api.OutcomeTainted {
					m.editNode(func(n *corev1.Node) { n.Annotations = map[string]string{"cluster.x-k8s.io/machine": "m"} })
				}
				w.api.OnChange = func(c fakeapi.Change) {
					w.checkWrite(c)
					if pod, ok := c.After.(*corev1.Pod); ok && wire.Finished(pod) {
						failed[pod.Name] = true
					}
				}
				m.panic(w.replicas...)
			})
			w.awaitRecord(m, api.NodeKernelPanic, mode, "")
			w.do(func() {
				left := m.pods()
				w.demand(unless(len(left) == 1 && left[0].Name == "argo", "the pods %v are left", left))
				state := left[0].Status.ContainerStatuses[0].State
				w.demand(unless(state.Terminated != nil && state.Terminated.ExitCode != 0, "Argo would wait for a container that is %v", state))
				w.demand(unless(len(failed) == 3 && failed["argo"] && failed["db-1"], "the pods %v were failed", failed))
				if node := m.node(); node != nil {
					w.demand(unless(node.Spec.Taints[0].Effect == corev1.TaintEffectNoSchedule, "%v would evict the step", node.Spec.Taints))
				}
			})
			time.Sleep(5 * time.Minute)
			for _, pod := range pods {
				w.awaitVerdict(pod, api.NodeKernelPanic, api.FaultNode, "simulated")
			}
			w.awaitMetric("epitaph_pod_terminations_total", 6)
		})
	}
}

func TestFreeRetriesRunOutAcrossLeaders(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var owner metav1.OwnerReference
		w.do(func() { owner = m.jobPod().OwnerReferences[0] })
		for try, says := range []string{"room).", "room).", "room). Its Job has had all its free retries"} {
			var pod *corev1.Pod
			w.do(func() {
				pod = w.addPod(fmt.Sprint("try-", try), m, corev1.RestartPolicyNever, owner)
				fakeapi.Edit(w.api, "pods", pod, func(p *corev1.Pod) {
					p.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "OutOfcpu", Message: "Pod was rejected: no room"}
				})
			})
			w.awaitVerdict(pod, api.AdmissionRejected, api.FaultNode, says)
			w.do(func() {
				free := w.podRecords(pod.UID)[0].Record.Retryable == api.RetryableTrue
				w.demand(unless(free == (try < 2), "try %d is free: %v", try, free))
				w.api.Remove("pods", w.pod(pod.Name))
				w.replicas[0].end(true, 0)
			})
			time.Sleep(time.Minute)
		}
	}, func(o *app.Options) { o.FreeRetries = 2 })
}
