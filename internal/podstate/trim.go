// Package podstate keeps what verdicts need of a pod, also once the API server has forgotten it.
package podstate

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// KueueCondition is what Kueue puts on a plain pod before it deletes it.
const KueueCondition = "TerminationTarget"

var annotations = []string{api.MaxBackOffAnnotation, api.CleanExitCodesAnnotation, corev1.MirrorPodAnnotationKey}

// TrimMeta keeps an object's identity, its owners and its deletion.
func TrimMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: meta.Name, Namespace: meta.Namespace, UID: meta.UID,
		ResourceVersion: meta.ResourceVersion, OwnerReferences: meta.OwnerReferences,
		DeletionTimestamp: meta.DeletionTimestamp, DeletionGracePeriodSeconds: meta.DeletionGracePeriodSeconds,
	}
}

// Trim keeps the named labels, and the fields that verdicts and remedies read. One that they begin to use must be added here.
func Trim(pod *corev1.Pod, labels []string) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: TrimMeta(pod.ObjectMeta),
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, RestartPolicy: pod.Spec.RestartPolicy, Resources: pod.Spec.Resources,
			RuntimeClassName:              pod.Spec.RuntimeClassName,
			ActiveDeadlineSeconds:         pod.Spec.ActiveDeadlineSeconds,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
			InitContainers:                trimContainers(pod.Spec.InitContainers),
			Containers:                    trimContainers(pod.Spec.Containers),
		},
		Status: corev1.PodStatus{
			Phase: pod.Status.Phase, Reason: pod.Status.Reason, Message: pod.Status.Message, StartTime: pod.Status.StartTime,
			InitContainerStatuses: trimStatuses(pod.Status.InitContainerStatuses),
			ContainerStatuses:     trimStatuses(pod.Status.ContainerStatuses),
			Conditions:            trimConditions(pod),
		},
	}
	trimmed.CreationTimestamp = pod.CreationTimestamp
	for _, key := range annotations {
		if value, ok := pod.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, value)
		}
	}
	if reason := ForeignReason(pod); reason != "" {
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, api.TitusPodReasonAnnotation, reason)
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, api.TitusPodCallerAnnotation, pod.Annotations[api.TitusPodCallerAnnotation])
	}
	if api.RefusesLastWords(pod) { // perhaps by a label
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, api.LastWordsKey, "false")
	}
	trimmed.Labels = Labels(pod, labels)
	for _, toleration := range pod.Spec.Tolerations {
		if toleration.TolerationSeconds == nil && toleration.Effect != corev1.TaintEffectNoSchedule {
			trimmed.Spec.Tolerations = append(trimmed.Spec.Tolerations, toleration)
		}
	}
	return trimmed
}

// Labels returns those of a pod's labels that are named, or nil.
func Labels(pod *corev1.Pod, keys []string) map[string]string {
	var kept metav1.ObjectMeta
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok {
			metav1.SetMetaDataLabel(&kept, key, value)
		}
	}
	return kept.Labels
}

func trimConditions(pod *corev1.Pod) (kept []corev1.PodCondition) {
	for _, condition := range pod.Status.Conditions {
		switch condition.Type {
		case corev1.DisruptionTarget, KueueCondition, corev1.AllContainersRestarting:
			kept = append(kept, condition)
		case corev1.PodScheduled:
			if condition.Status == corev1.ConditionFalse {
				kept = append(kept, condition)
			}
		case corev1.PodReady, corev1.PodReadyToStartContainers:
			brief := corev1.PodCondition{Type: condition.Type, Status: condition.Status}
			if wire.Finished(pod) { // it may have no other date
				brief.LastTransitionTime = condition.LastTransitionTime
			} else if condition.Type != corev1.PodReady {
				continue
			}
			kept = append(kept, brief)
		default:
			if api.IsOurCondition(condition.Type) {
				kept = append(kept, condition)
			}
		}
	}
	return kept
}

func trimContainers(containers []corev1.Container) []corev1.Container {
	trimmed := make([]corev1.Container, len(containers))
	for i, c := range containers {
		trimmed[i] = corev1.Container{
			Name: c.Name, Image: c.Image, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules, Resources: c.Resources,
			LivenessProbe: trimProbe(c.LivenessProbe), StartupProbe: trimProbe(c.StartupProbe),
		}
		if hooks := c.Lifecycle; hooks != nil {
			trimmed[i].Lifecycle = &corev1.Lifecycle{
				PostStart: trimHook(hooks.PostStart), PreStop: trimHook(hooks.PreStop), StopSignal: hooks.StopSignal,
			}
		}
	}
	return trimmed
}

// Probes and hooks lose their commands and headers, which may hold secrets.

func trimProbe(probe *corev1.Probe) *corev1.Probe {
	if probe == nil {
		return nil
	}
	return &corev1.Probe{FailureThreshold: probe.FailureThreshold, TerminationGracePeriodSeconds: probe.TerminationGracePeriodSeconds}
}

func trimHook(hook *corev1.LifecycleHandler) *corev1.LifecycleHandler {
	if hook == nil {
		return nil
	}
	return &corev1.LifecycleHandler{}
}

func trimStatuses(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	trimmed := make([]corev1.ContainerStatus, len(statuses))
	for i, s := range statuses {
		trimmed[i] = corev1.ContainerStatus{Name: s.Name, ContainerID: s.ContainerID, RestartCount: s.RestartCount, State: s.State, LastTerminationState: s.LastTerminationState}
	}
	return trimmed
}

// Condition returns one of a pod's conditions, which is empty where it has none.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// Packed is a pod in Kubernetes' protobuf. A trimmed one takes about a sixth of the memory that its structs do.
type Packed []byte

// Pack encodes a pod.
func Pack(pod *corev1.Pod) Packed {
	packed, _ := pod.Marshal() // it has no field that can fail
	return packed
}

// Pod decodes what Pack made.
func (p Packed) Pod() *corev1.Pod {
	pod := &corev1.Pod{}
	_ = pod.Unmarshal(p) // these bytes never left the process
	return pod
}
