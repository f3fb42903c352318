package simulation

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
)

// retryOf is the pod with which a Job would replace one.
func retryOf(pod *corev1.Pod) *corev1.Pod {
	retry := &corev1.Pod{ObjectMeta: below("", pod.OwnerReferences...), Spec: *pod.Spec.DeepCopy()}
	retry.Labels = map[string]string{api.AdaptRetriesLabel: "true"}
	retry.Spec.NodeName = ""
	return retry
}

// admit returns a pod as the webhook leaves it.
func admit(w *world, review func(admissionv1.AdmissionRequest) []byte, pod *corev1.Pod, dryRun bool) *corev1.Pod {
	request := admissionv1.AdmissionRequest{Operation: admissionv1.Create, Namespace: pod.Namespace, Object: raw(w, pod), DryRun: &dryRun}
	request.Resource.Resource = "pods"
	patch := review(request)
	if patch == nil {
		return pod
	}
	steps, decodeErr := jsonpatch.DecodePatch(patch)
	patched, applyErr := steps.Apply(request.Object.Raw)
	admitted := &corev1.Pod{}
	if err := errors.Join(decodeErr, applyErr, json.Unmarshal(patched, admitted)); err != nil {
		w.t.Fatalf("got %s and %v", patch, err)
	}
	return admitted
}

func (w *world) hasEvent(reason, says string) bool {
	return slices.ContainsFunc(fakeapi.List[*corev1.Event](w.api, "events"), func(e *corev1.Event) bool {
		return e.Reason == reason && strings.Contains(e.Message, says)
	})
}

func TestRetriesAreAdapted(t *testing.T) {
	withWebhooks(t, "after an OOM kill", func(w *world, m *machine, review func(admissionv1.AdmissionRequest) []byte) {
		var pod *corev1.Pod
		w.do(func() {
			m.editNode(func(n *corev1.Node) { n.Status.Allocatable = corev1.ResourceList{"memory": resource.MustParse("1Gi")} })
			fakeapi.Edit(w.api, "pods", m.jobPod(), func(pod *corev1.Pod) {
				pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("32Mi")}
			})
			pod = m.jobPod()
			w.end(pod, 0, `exit_code: 137 fatal_signal {number: 9 oom_kill {scope: OOM_SCOPE_CONTAINER}} facts {memory {shape: "TooSmall" limit_bytes: 33554432}}`)
		})
		w.awaitVerdict(pod, api.ContainerOOM, api.FaultWorkload, "")
		demand := func(name, want string, change func(*corev1.Pod)) {
			retry := retryOf(pod)
			w.do(func() { change(retry) })
			admitted := admit(w, review, retry, true)
			_, noted := admitted.Annotations[api.AdaptedAnnotation]
			if got := admitted.Spec.Containers[0].Resources.Limits.Memory().String(); got != want || noted != (want != "32Mi") {
				w.t.Errorf("%s: got %s and %v", name, got, admitted.Annotations)
			}
		}
		demand("its retry", "64Mi", func(*corev1.Pod) {})
		demand("without the label", "32Mi", func(p *corev1.Pod) { p.Labels = nil })
		demand("of another Job", "32Mi", func(p *corev1.Pod) { p.OwnerReferences = w.machines[0].jobPod().OwnerReferences })
		demand("in another namespace", "32Mi", func(p *corev1.Pod) {
			w.api.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: hostile}})
			p.Namespace = hostile
		})
		demand("of another index", "32Mi", func(p *corev1.Pod) { p.Annotations = map[string]string{batchv1.JobCompletionIndexAnnotation: "1"} })
		demand("of Kueue", "32Mi", func(p *corev1.Pod) { p.Labels["kueue.x-k8s.io/podset"] = "main" })
		demand("of Volcano", "32Mi", func(p *corev1.Pod) { p.Spec.SchedulerName = "volcano" })
		demand("left alone", "32Mi", func(p *corev1.Pod) { p.Labels[api.LeaveAloneLabel] = "true" })
		demand("in a pause", "32Mi", func(*corev1.Pod) { w.setPaused(true) })
		demand("after it", "64Mi", func(*corev1.Pod) { w.setPaused(false) })
		time.Sleep(time.Minute)
		w.do(func() {
			w.demand(unless(!w.hasEvent("RetryAdapted", "") && !w.hasEvent("RetryNotAdapted", ""), "a dry run has left an Event"))
			w.policy = func(r *fakeapi.Request) error { return unless(r.Resource != "resourcequotas", "no answer") }
		})
		demand("while its quota cannot be read", "32Mi", func(*corev1.Pod) {})
		w.do(func() { w.policy = nil })
		admit(w, review, retryOf(pod), false)
		w.await(func() error { return unless(w.hasEvent("RetryAdapted", "from 32Mi to 64Mi"), "there is no Event") })
	})
	withWebhooks(t, "after a panic", func(w *world, m *machine, review func(admissionv1.AdmissionRequest) []byte) {
		var pod *corev1.Pod
		w.do(func() {
			pod = m.jobPod()
			m.panic(w.replicas...)
		})
		w.awaitVerdict(pod, api.NodeKernelPanic, api.FaultNode, "")
		preferred := admit(w, review, retryOf(pod), false).Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		if len(preferred) != 1 || preferred[0].Preference.MatchFields[0].Values[0] != m.name {
			w.t.Errorf("got %v", preferred)
		}
	})
}
