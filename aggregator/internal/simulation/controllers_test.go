package simulation

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/wire"
)

// syncControllers does what the controller manager does about a machine.
func (m *machine) syncControllers() {
	w, node := m.w, m.node()
	if node != nil {
		w.nodeSeen[m.name] = time.Now()
		if time.Since(m.renewed) > unknownAfter && kube.Condition(node, corev1.NodeReady).Status == corev1.ConditionTrue {
			m.setReady(node.DeepCopy(), corev1.ConditionUnknown)
		}
		return
	}
	if lease := m.lease(); lease != nil { // the Node owned it
		w.api.Remove("leases", lease)
	}
	if time.Since(w.nodeSeen[m.name]) > orphanedAfter {
		for _, pod := range m.pods() {
			w.collect(pod)
		}
	}
}

// collect is PodGC's deletion of a pod whose Node is gone.
func (w *world) collect(pod *corev1.Pod) {
	if !wire.Finished(pod) {
		fakeapi.Edit(w.api, "pods", pod, func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodFailed
			pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByPodGC", LastTransitionTime: metav1.Now(),
			})
		})
	}
	w.api.Remove("pods", w.pod(pod.Name))
}

func (w *world) addPod(name string, m *machine, policy corev1.RestartPolicy, owner metav1.OwnerReference) *corev1.Pod {
	owner.Controller = new(true)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       corev1.PodSpec{NodeName: m.name, RestartPolicy: policy, Containers: []corev1.Container{{Name: "main"}}},
		Status:     corev1.PodStatus{Phase: corev1.PodPending},
	}
	w.api.Put("pods", pod)
	m.syncKubelet()
	return w.pod(name)
}

// addJobPod makes a Job with the example's policy, and its pod.
func (w *world) addJobPod(m *machine) *corev1.Pod {
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("job-", w.api.Version())}}
	job.Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
		Action:          batchv1.PodFailurePolicyActionIgnore,
		OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: api.RetryableCondition, Status: corev1.ConditionTrue}},
	}}}
	w.api.Put("jobs", job)
	return w.addPod(job.Name, m, corev1.RestartPolicyNever, metav1.OwnerReference{
		APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID,
	})
}

func (w *world) addStatefulPod(name string, m *machine) {
	w.addPod(name, m, corev1.RestartPolicyAlways, metav1.OwnerReference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db"})
}

// moveStatefulPod is a forced deletion, after which the StatefulSet makes a pod of the same name on another node.
func (w *world) moveStatefulPod(pod *corev1.Pod) {
	for _, m := range w.machines {
		if m.name != pod.Spec.NodeName && m.reachesAPI() && m.kubeletUp && !m.lying {
			w.api.Remove("pods", pod)
			w.addStatefulPod(pod.Name, m)
			return
		}
	}
}

// deleteNode is what a cloud's controller or an administrator does.
func (m *machine) deleteNode() {
	if node := m.node(); node != nil {
		m.w.removedByOthers[m.name] = true
		m.w.api.Remove("nodes", node)
	}
}

func (m *machine) editNode(edit func(*corev1.Node)) { fakeapi.Edit(m.w.api, "nodes", m.node(), edit) }
