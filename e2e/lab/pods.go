//go:build lab

package lab

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Overflow is a script that dies of SIGSEGV. It is a real fault, which process 1 cannot ignore.
const Overflow = "ulimit -s 64; f() { f; }; f"

// NewPod describes a pod in the default namespace that runs a script once.
func NewPod(name, node, script string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{Name: "main", Image: Image, Command: []string{"sh", "-c", script}}},
		},
	}
}

// Create creates a pod.
func Create(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	created, err := Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	Check(t, err)
	return created
}

// AwaitPod waits until a pod in the default namespace satisfies want.
func AwaitPod(t *testing.T, name string, want func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	var pod *corev1.Pod
	Eventually(t, func() (err error) {
		pod, err = Client.CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), name, metav1.GetOptions{})
		if err == nil && !want(pod) {
			err = fmt.Errorf("the pod %s has the annotations %v and the status %+v", name, pod.Annotations, pod.Status)
		}
		return err
	})
	return pod
}

// InPhase is a condition for AwaitPod.
func InPhase(phase corev1.PodPhase) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool { return pod.Status.Phase == phase }
}

// AwaitVerdict waits until a pod's reason matches a pattern, and then demands the rest of its verdict.
func AwaitVerdict(t *testing.T, name string, code api.ReasonCode, caller string, retryable api.Retryable, pattern string) *corev1.Pod {
	t.Helper()
	reason := regexp.MustCompile(pattern)
	pod := AwaitPod(t, name, func(pod *corev1.Pod) bool { return reason.MatchString(pod.Annotations[api.PodReasonAnnotation]) })
	a := pod.Annotations
	if a[api.PodCodeAnnotation] != string(code) || a[api.PodCallerAnnotation] != caller || a[api.PodRetryableAnnotation] != string(retryable) {
		t.Errorf("want %s by %s, retryable %s; got %v", code, caller, retryable, a)
	}
	t.Log(a[api.PodReasonAnnotation])
	return pod
}

// AwaitJobPod waits until a Job has a pod that satisfies want.
func AwaitJobPod(t *testing.T, job string, want func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	var found *corev1.Pod
	Eventually(t, func() error {
		pods, err := Client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{LabelSelector: "job-name=" + job})
		Check(t, err)
		for i := range pods.Items {
			found = &pods.Items[i]
			if want(found) {
				return nil
			}
		}
		return fmt.Errorf("none of the %d pods of the Job %s fits", len(pods.Items), job)
	})
	return found
}

// PodRecords returns the PodEpitaphs that a field selector picks.
func PodRecords(t *testing.T, selector string) []api.PodEpitaph {
	t.Helper()
	return list[api.PodEpitaph](t, "podepitaphs", selector)
}

// AwaitRecord waits until the reason in a pod's record matches a pattern, and then demands its code and fault.
func AwaitRecord(t *testing.T, pod *corev1.Pod, code api.ReasonCode, fault api.Fault, pattern string) api.PodEpitaph {
	t.Helper()
	var records []api.PodEpitaph
	Eventually(t, func() error {
		records = PodRecords(t, "record.podUID="+string(pod.UID))
		if len(records) != 1 || !regexp.MustCompile(pattern).MatchString(records[0].Record.Reason) {
			return fmt.Errorf("want one record of %s with %q, got %+v", pod.Name, pattern, records)
		}
		return nil
	})
	r := records[0].Record
	if r.ReasonCode != code || r.Fault != fault {
		t.Errorf("want %s and the fault %s, got %+v", code, fault, r)
	}
	t.Logf("%s: %s", r.ReasonCode, r.Reason)
	return records[0]
}

// OurEvents returns the reasons of Epitaph's Events about an object in the default namespace.
func OurEvents(t *testing.T, name string) (reasons []string) {
	t.Helper()
	events, err := Client.CoreV1().Events(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{
		FieldSelector: "source=epitaph,involvedObject.name=" + name,
	})
	Check(t, err)
	for _, event := range events.Items {
		for range event.Count {
			reasons = append(reasons, event.Reason)
		}
	}
	return reasons
}

// AwaitEvent waits until Epitaph has put an Event with that reason on an object.
func AwaitEvent(t *testing.T, name, reason string) {
	t.Helper()
	Eventually(t, func() error {
		if reasons := OurEvents(t, name); !slices.Contains(reasons, reason) {
			return fmt.Errorf("%s has the Events %q, want %s", name, reasons, reason)
		}
		return nil
	})
}
