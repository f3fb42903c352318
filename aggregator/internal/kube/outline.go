package kube

import (
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// outline is all that is kept of a healthy pod, in about 200 bytes. It is enough to name the pod, to count its workload's
// nodes and ready replicas, and to notice what its next version has lost.
type outline struct {
	// text has the pod's UID, version and name, and then the short ID of each container in its status, with spaces between.
	text   string
	node   unique.Handle[string]
	family unique.Handle[family]
}

// family is the part that a controller's pods have in common.
type family struct {
	namespace  string
	controller api.Owner
	labels     string
	// The names are those in the pod's status, with spaces between. containers counts those in its spec.
	initNames, mainNames string
	containers           int
	restartPolicy        corev1.RestartPolicy
	priority             int32
	nominatedNode        string
	phase                corev1.PodPhase
	ready                corev1.ConditionStatus
}

func outlineOf(pod *corev1.Pod, keptLabels []string) outline {
	words := []string{string(pod.UID), pod.ResourceVersion, pod.Name}
	namesOf := func(statuses []corev1.ContainerStatus) string {
		var names []string
		for _, status := range statuses {
			names = append(names, status.Name)
			words = append(words, podstate.ShortID(podstate.RuntimeID(status.ContainerID)))
		}
		return strings.Join(names, " ")
	}
	shared := family{
		namespace:     pod.Namespace,
		controller:    ptr.Deref(podstate.Controller(pod), api.Owner{}),
		labels:        labels.Set(podstate.Labels(pod, keptLabels)).String(),
		initNames:     namesOf(pod.Status.InitContainerStatuses),
		mainNames:     namesOf(pod.Status.ContainerStatuses),
		containers:    len(pod.Spec.InitContainers) + len(pod.Spec.Containers),
		restartPolicy: pod.Spec.RestartPolicy,
		priority:      ptr.Deref(pod.Spec.Priority, 0),
		nominatedNode: pod.Status.NominatedNodeName,
		phase:         pod.Status.Phase,
		ready:         podstate.Condition(pod, corev1.PodReady).Status,
	}
	return outline{strings.Join(words, " "), unique.Make(pod.Spec.NodeName), unique.Make(shared)}
}

// identity returns parts of the text, and so allocates nothing.
func (o outline) identity() (uid types.UID, version, name string) {
	first, rest, _ := strings.Cut(o.text, " ")
	version, rest, _ = strings.Cut(rest, " ")
	name, _, _ = strings.Cut(rest, " ")
	return types.UID(first), version, name
}

func (o outline) class() PodClass {
	f := o.family.Value()
	finished := f.phase == corev1.PodSucceeded || f.phase == corev1.PodFailed
	return PodClass{f.namespace, f.controller.UID, f.controller.Kind == "Job" && !finished, f.containers}
}

// pod has only what the outline does. Its containers have short IDs, and no state.
func (o outline) pod() *corev1.Pod {
	f := o.family.Value()
	uid, version, name := o.identity()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name, UID: uid, ResourceVersion: version},
		Spec:       corev1.PodSpec{NodeName: o.node.Value(), RestartPolicy: f.restartPolicy, Priority: &f.priority},
		Status: corev1.PodStatus{
			Phase: f.phase, NominatedNodeName: f.nominatedNode, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: f.ready}},
		},
	}
	if f.labels != "" {
		pod.Labels, _ = labels.ConvertSelectorToLabelsMap(f.labels) // the API server has checked them
	}
	if c := f.controller; c != (api.Owner{}) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: c.APIVersion, Kind: c.Kind, Name: c.Name, UID: c.UID, Controller: new(true)}}
	}
	ids := strings.Split(o.text, " ")[3:]
	containersOf := func(names string) (specs []corev1.Container, statuses []corev1.ContainerStatus) {
		for name := range strings.FieldsSeq(names) {
			status := corev1.ContainerStatus{Name: name}
			if ids[0] != "" {
				status.ContainerID = "short://" + ids[0]
			}
			ids = ids[1:]
			specs = append(specs, corev1.Container{Name: name})
			statuses = append(statuses, status)
		}
		return specs, statuses
	}
	pod.Spec.InitContainers, pod.Status.InitContainerStatuses = containersOf(f.initNames)
	pod.Spec.Containers, pod.Status.ContainerStatuses = containersOf(f.mainNames)
	return pod
}
