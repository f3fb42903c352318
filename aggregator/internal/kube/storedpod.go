package kube

import (
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// storedPod is a trimmed pod in protobuf, and what is needed without unpacking it. Pods are most of the aggregator's memory.
type storedPod struct {
	template      unique.Handle[template]
	node          unique.Handle[string]
	name, version string
	uid           types.UID
	// uidOnNode differs from uid only for a static pod.
	uidOnNode  string
	runsForJob bool
	indexes    []string
	// meta has what neither the template nor the fields above do.
	meta, status []byte
}

// template is what a controller's pods have in common, which is half of each. It is held once for all of them.
type template struct {
	namespace  string
	controller types.UID
	containers int
	// packed is a pod with only labels, owners, and a spec without its node.
	packed string
}

func (s *storedPod) namespace() string     { return s.template.Value().namespace }
func (s *storedPod) controller() types.UID { return s.template.Value().controller }

func (c *Cache) pack(pod *corev1.Pod) *storedPod {
	trimmed := podstate.Trim(pod, c.options.PodLabels)
	common := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: trimmed.Labels, OwnerReferences: trimmed.OwnerReferences}, Spec: trimmed.Spec}
	common.Spec.NodeName = ""
	meta := trimmed.ObjectMeta
	meta.Labels = nil
	meta.OwnerReferences = nil
	meta.Namespace = ""
	meta.Name = ""
	meta.UID = ""
	meta.ResourceVersion = ""

	class := ClassOf(trimmed)
	s := &storedPod{
		template:   unique.Make(template{pod.Namespace, class.Controller, class.Containers, string(podstate.Pack(common))}),
		node:       unique.Make(pod.Spec.NodeName),
		name:       pod.Name,
		version:    pod.ResourceVersion,
		uid:        pod.UID,
		uidOnNode:  wire.PodUID(pod),
		runsForJob: class.RunsForJob,
	}
	s.meta, _ = meta.Marshal() // these have no field that can fail
	s.status, _ = trimmed.Status.Marshal()
	for _, index := range c.options.PodIndexes {
		if index.Match(pod) {
			s.indexes = append(s.indexes, index.Name)
		}
	}
	return s
}

func (s *storedPod) unpack() *corev1.Pod {
	pod := podstate.Packed(s.template.Value().packed).Pod()
	_ = pod.ObjectMeta.Unmarshal(s.meta) // it adds to what is there, and these bytes never left the process
	_ = pod.Status.Unmarshal(s.status)
	pod.Namespace = s.namespace()
	pod.Name = s.name
	pod.UID = s.uid
	pod.ResourceVersion = s.version
	pod.Spec.NodeName = s.node.Value()
	return pod
}

// These three methods let an informer hold a storedPod.

func (s *storedPod) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: s.namespace(), Name: s.name, UID: s.uid, ResourceVersion: s.version}
}
func (s *storedPod) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (s *storedPod) DeepCopyObject() runtime.Object   { return s }
