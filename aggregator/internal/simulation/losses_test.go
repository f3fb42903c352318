package simulation

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"epitaph.dev/epitaph/aggregator/internal/app"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// restartLeader kills the only aggregator, and gives the next the time to judge every pod. It takes the lock.
func (w *world) restartLeader() {
	w.do(func() { w.replicas[0].end(true, 0) })
	time.Sleep(2 * time.Minute)
}

func (w *world) countEvents(name string, reason api.ReasonCode) (count int32) {
	for _, e := range fakeapi.List[*corev1.Event](w.api, "events") {
		if e.InvolvedObject.Name == name && e.InvolvedObject.Kind == "Pod" && e.Reason == string(reason) {
			count += max(e.Count, 1)
		}
	}
	return count
}

func TestTheFirstOfManyFailedContainersKeepsItsEvidence(t *testing.T) {
	for _, count := range []int{9, 100} {
		story(t, fmt.Sprint(count), func(w *world, m *machine) {
			var pod *corev1.Pod
			w.do(func() {
				pod = m.jobPod()
				fakeapi.Edit(w.api, "pods", pod, func(p *corev1.Pod) {
					for i := 1; i < count; i++ {
						name := fmt.Sprint("worker-", i)
						p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: name})
						p.Status.ContainerStatuses = append(p.Status.ContainerStatuses, corev1.ContainerStatus{
							Name: name, ContainerID: "containerd://" + name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
						})
					}
				})
				m.kubeletDue = time.Now().Add(5 * time.Second)
			})
			time.Sleep(time.Second)
			m.crashSaying(m.jobPod, "the first")
			time.Sleep(time.Second)
			w.do(func() {
				for i := 1; i < count; i++ {
					id := fmt.Sprint("worker-", i)
					m.report(pod, parse(w, &epitaphv1.Event{}, `container_exit {container_id: %q exit_code: 1 process {name: "app"}}`, id))
					m.sendLog(pod, id, "a later one")
				}
			})
			w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, `Container "main" crashed`)
			w.awaitLastWords(pod, "the first")
		})
	}
}

func TestALoggedOOMKillOutlastsTheLeaderThatHeardOfIt(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			c := m.containers[pod.UID]
			c.exit = c.terminated(137, "OOMKilled")
			m.kubeletDue = time.Now().Add(8 * time.Second)
			m.report(pod, parse(w, &epitaphv1.Event{}, `process_oom {
				source: "kmsg" container_id: %q kill {scope: OOM_SCOPE_CONTAINER limit_bytes: 1048576 victim {name: "app"}}}`, c.id))
		})
		time.Sleep(3 * time.Second)
		w.restartLeader()
		w.awaitVerdict(pod, api.ContainerOOM, api.FaultWorkload, "limit of 1 MiB")
		w.await(w.settled)
	})
}

func TestAPodThatTakesNoVerdictIsAnnouncedOnce(t *testing.T) {
	full := apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "", field.ErrorList{field.TooLong(field.NewPath("metadata", "annotations"), "", 1)})
	for name, c := range map[string]struct {
		refused string
		answer  error
	}{
		"no room for annotations": {api.PodReasonAnnotation, full},
		"every write is denied":   {"", apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("a policy"))},
	} {
		story(t, name, func(w *world, m *machine) {
			w.do(func() {
				w.policy = func(r *fakeapi.Request) error {
					if r.Resource == "pods" && r.Verb == "patch" && bytes.Contains(r.Body, []byte(c.refused)) {
						return c.answer
					}
					return nil
				}
			})
			pod := m.crashSaying(m.jobPod, "once")
			w.awaitEvent(pod.Name, string(api.Crashed), "SIGSEGV")
			time.Sleep(time.Minute)
			w.restartLeader()
			w.do(func() {
				told := w.countEvents(pod.Name, api.Crashed) + w.countEvents(pod.Name, api.Unknown)
				w.demand(unless(told == 1, "it is announced %d times", told))
			})
			w.awaitVerdict(pod, api.Crashed, api.FaultWorkload, "SIGSEGV")
		})
	}
}

// That is how a pod stands that an earlier release has judged.
func TestAPodWithOnlyAnnotationsGetsItsVerdictFromItsRecord(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		pod := m.crashSaying(m.jobPod, "once")
		w.awaitLastWords(pod, "once")
		time.Sleep(time.Minute)
		w.do(func() {
			w.replicas[0].end(true, 5*time.Second)
			fakeapi.Edit(w.api, "pods", w.pod(pod.Name), func(p *corev1.Pod) { p.Status.Conditions = nil })
		})
		time.Sleep(2 * time.Minute)
		w.do(func() {
			now := w.pod(pod.Name)
			kept := podstate.Judged(now) && now.Annotations[api.PodCodeAnnotation] == string(api.Crashed)
			w.demand(unless(kept && w.countEvents(pod.Name, api.Crashed) == 1, "the pod is %v", now))
		})
	})
}

func TestFreeRetriesRunOutWithoutRecords(t *testing.T) {
	story(t, "", func(w *world, m *machine) {
		w.do(func() {
			w.policy = func(r *fakeapi.Request) error {
				if r.Resource == "podepitaphs" && r.Verb == "create" {
					return apierrors.NewForbidden(corev1.Resource(r.Resource), r.Name, errors.New("exceeded quota"))
				}
				return nil
			}
		})
		for _, want := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionFalse} {
			var pod *corev1.Pod
			w.do(func() { pod = m.addJobSetPod("default") })
			w.await(func() error {
				got := podstate.Condition(w.pod(pod.Name), api.RetryableCondition).Status
				return unless(got == want, "%s is retryable: %q, want %s", pod.Name, got, want)
			})
			time.Sleep(10 * time.Second)
			w.do(func() { w.api.Remove("pods", w.pod(pod.Name)) })
			w.restartLeader()
		}
	}, func(o *app.Options) { o.FreeRetries = 2 })
}
