// Package podstate keeps what verdicts need of a pod, also once the API server has forgotten it.
package podstate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/runtimeerror"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

// KueueCondition is what Kueue puts on a plain pod before it deletes it.
const KueueCondition = "TerminationTarget"

var annotations = []string{api.MaxBackOffAnnotation, api.CleanExitCodesAnnotation, corev1.MirrorPodAnnotationKey}

// The API server bounds only a pod's whole size, so these bound what is kept of its parts.
const (
	maxContainers, maxTolerations, maxLabels, maxResources = 256, 32, 64, 8
	maxImageBytes, maxAnnotationBytes                      = 256, 1024
	// maxMessageBytes is as much of a termination message as the kubelet reads.
	maxMessageBytes = 4096
)

func first[T any](all []T, n int) []T { return all[:min(len(all), n)] }

// TrimMeta keeps an object's identity, its controller and its deletion.
func TrimMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	var owners []metav1.OwnerReference
	if owner := OwnerOf(metav1.GetControllerOfNoCopy(&meta)); owner != nil {
		owners = []metav1.OwnerReference{{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID, Controller: new(true)}}
	}
	return metav1.ObjectMeta{
		Name: meta.Name, Namespace: meta.Namespace, UID: meta.UID,
		ResourceVersion: meta.ResourceVersion, OwnerReferences: owners,
		DeletionTimestamp: meta.DeletionTimestamp, DeletionGracePeriodSeconds: meta.DeletionGracePeriodSeconds,
	}
}

// Trim keeps the named labels, and the fields that verdicts and remedies read. One that they begin to use must be added here.
func Trim(pod *corev1.Pod, labels []string) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: TrimMeta(pod.ObjectMeta),
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, RestartPolicy: pod.Spec.RestartPolicy, Priority: pod.Spec.Priority,
			RuntimeClassName:              pod.Spec.RuntimeClassName,
			HostNetwork:                   pod.Spec.HostNetwork,
			ActiveDeadlineSeconds:         pod.Spec.ActiveDeadlineSeconds,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
			InitContainers:                trimContainers(pod, pod.Spec.InitContainers),
			Containers:                    trimContainers(pod, pod.Spec.Containers),
		},
		Status: corev1.PodStatus{
			Phase: pod.Status.Phase, Reason: pod.Status.Reason, Message: clip(pod.Status.Message), StartTime: pod.Status.StartTime,
			NominatedNodeName:     pod.Status.NominatedNodeName,
			PodIPs:                pod.Status.PodIPs,
			InitContainerStatuses: trimStatuses(pod, pod.Status.InitContainerStatuses),
			ContainerStatuses:     trimStatuses(pod, pod.Status.ContainerStatuses),
			Conditions:            trimConditions(pod),
		},
	}
	trimmed.CreationTimestamp = pod.CreationTimestamp
	if whole := pod.Spec.Resources; whole != nil {
		trimmed.Spec.Resources = new(trimResources(*whole))
	}
	keep := func(key, value string) {
		metav1.SetMetaDataAnnotation(&trimmed.ObjectMeta, key, text.Clean(value, maxAnnotationBytes))
	}
	for _, key := range annotations {
		if value, ok := pod.Annotations[key]; ok {
			keep(key, value)
		}
	}
	if reason := ForeignReason(pod); reason != "" {
		keep(api.TitusPodReasonAnnotation, reason)
		keep(api.TitusPodCallerAnnotation, pod.Annotations[api.TitusPodCallerAnnotation])
	}
	if api.RefusesLastWords(pod) { // perhaps by a label
		keep(api.LastWordsKey, "false")
	}
	if api.AsksToAdapt(pod) {
		keep(api.AdaptRetriesLabel, "true")
	}
	for _, member := range [...][2]string{{indexKey, Index(pod)}, {revisionKey, Revision(pod)}, {stepKey, Step(pod)}} {
		if key, value := member[0], member[1]; value != "" {
			keep(key, value)
		}
	}
	trimmed.Labels = Labels(pod, labels)
	for _, toleration := range pod.Spec.Tolerations {
		if toleration.TolerationSeconds == nil && toleration.Effect != corev1.TaintEffectNoSchedule {
			trimmed.Spec.Tolerations = append(trimmed.Spec.Tolerations, toleration)
		}
	}
	trimmed.Spec.Tolerations = first(trimmed.Spec.Tolerations, maxTolerations)
	return trimmed
}

// Labels returns those of a pod's labels that are named, or nil.
func Labels(pod *corev1.Pod, keys []string) map[string]string {
	var kept metav1.ObjectMeta
	for _, key := range keys {
		if value, ok := pod.Labels[key]; ok && len(kept.Labels) < maxLabels {
			metav1.SetMetaDataLabel(&kept, key, value)
		}
	}
	return kept.Labels
}

func trimConditions(pod *corev1.Pod) (kept []corev1.PodCondition) {
	for _, condition := range pod.Status.Conditions {
		if !api.IsOurCondition(condition.Type) {
			condition.Message = clip(condition.Message)
		}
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

func clip(message string) string { return message[:min(len(message), maxMessageBytes)] }

func trimResources(all corev1.ResourceRequirements) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: trimResourceList(all.Requests), Limits: trimResourceList(all.Limits)}
}

func trimResourceList(all corev1.ResourceList) corev1.ResourceList {
	if len(all) <= maxResources {
		return all
	}
	kept := corev1.ResourceList{}
	common := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
	for _, name := range slices.Concat(common, slices.Sorted(maps.Keys(all))) {
		if amount, ok := all[name]; ok && len(kept) < maxResources {
			kept[name] = amount
		}
	}
	return kept
}

func trimContainers(pod *corev1.Pod, containers []corev1.Container) []corev1.Container {
	containers = first(containers, maxContainers)
	trimmed := make([]corev1.Container, len(containers))
	for i, c := range containers {
		trimmed[i] = corev1.Container{
			Name: c.Name, Image: text.Clean(c.Image, maxImageBytes), RestartPolicy: c.RestartPolicy, Resources: trimResources(c.Resources),
			LivenessProbe: trimProbe(c.LivenessProbe), StartupProbe: trimProbe(c.StartupProbe),
		}
		if len(c.RestartPolicyRules) > 0 {
			trimmed[i].RestartPolicyRules = []corev1.ContainerRestartRule{{Action: c.RestartPolicyRules[0].Action}}
		}
		if hasSecrets(pod, &c) { // only that it has any
			trimmed[i].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{}}}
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

func trimStatuses(pod *corev1.Pod, statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	var trimmed []corev1.ContainerStatus
	for _, s := range statuses {
		spec := containerNamed(pod, s.Name)
		if spec == nil {
			continue
		}
		quotable := Quotable(pod, spec)
		trimmed = append(trimmed, corev1.ContainerStatus{
			Name: s.Name, ContainerID: s.ContainerID, RestartCount: s.RestartCount,
			State: trimState(s.State, quotable), LastTerminationState: trimState(s.LastTerminationState, quotable),
			AllocatedResourcesStatus: firstUnhealthy(s.AllocatedResourcesStatus),
		})
	}
	return trimmed
}

// firstUnhealthy keeps one of a container's devices, if any is unhealthy.
func firstUnhealthy(all []corev1.ResourceStatus) []corev1.ResourceStatus {
	const maxNameBytes = 128
	for _, status := range all {
		for _, device := range status.Resources {
			if device.Health == corev1.ResourceHealthStatusUnhealthy {
				kept := corev1.ResourceHealth{ResourceID: corev1.ResourceID(text.Clean(string(device.ResourceID), maxNameBytes)), Health: device.Health}
				return []corev1.ResourceStatus{{Name: corev1.ResourceName(text.Clean(string(status.Name), maxNameBytes)), Resources: []corev1.ResourceHealth{kept}}}
			}
		}
	}
	return nil
}

// containerNamed returns nil for a container beyond the bound.
func containerNamed(pod *corev1.Pod, name string) *corev1.Container {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		if i := slices.IndexFunc(first(containers, maxContainers), func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return &containers[i]
		}
	}
	return nil
}

// trimState keeps what a process wrote only if that is quotable.
func trimState(state corev1.ContainerState, quotable bool) corev1.ContainerState {
	state = *state.DeepCopy()
	if waiting := state.Waiting; waiting != nil {
		waiting.Message = clip(runtimeerror.Quotable(waiting.Message))
		if waiting.Reason == "RunContainerError" || strings.HasSuffix(waiting.Reason, "HookError") {
			waiting.Message = ""
		}
	}
	switch ended := state.Terminated; {
	case ended == nil:
	case quotable:
		ended.Message = clip(ended.Message)
	case NeverStarted(ended):
		ended.Message = runtimeerror.Read(ended.Message).Summary
	default:
		ended.Message = ""
	}
	return state
}

// NeverStarted reports whether the runtime refused to start a run. Its message is then the runtime's error.
func NeverStarted(ended *corev1.ContainerStateTerminated) bool {
	return ended != nil && (ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun")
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
