package kube

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

// A field selector has no "or", so this one leaves out the commonest Events and trimEvent empties the other ones.
const eventSelector = "involvedObject.kind=Pod,source!=epitaph,reason!=Scheduled,reason!=FailedScheduling,reason!=Pulling," +
	"reason!=Pulled,reason!=Created,reason!=Started,reason!=BackOff,reason!=Failed"

// trimEvent bounds each field, which the API server does not. It also turns the fields of events.k8s.io into those of
// the core API. An Event that is not to be kept loses its reason.
func (c *Cache) trimEvent(event *corev1.Event) *corev1.Event {
	trimmed := &corev1.Event{ObjectMeta: identityOf(event)}
	if !c.options.KeepEvent(event) {
		return trimmed
	}
	trimmed.InvolvedObject.UID = types.UID(text.Clean(string(event.InvolvedObject.UID), 128))
	trimmed.InvolvedObject.FieldPath = text.Clean(event.InvolvedObject.FieldPath, 128)
	trimmed.Reason = text.Clean(event.Reason, 128)
	trimmed.Action = text.Clean(event.Action, 128)
	trimmed.Type = text.Clean(event.Type, 16)
	trimmed.Message = oneMaskedLine(event.Message)
	trimmed.Source.Component = text.Clean(cmp.Or(event.Source.Component, event.ReportingController), 64)
	trimmed.FirstTimestamp = event.FirstTimestamp
	trimmed.LastTimestamp = event.LastTimestamp
	trimmed.Count = event.Count
	if event.LastTimestamp.IsZero() {
		trimmed.FirstTimestamp.Time = event.EventTime.Time
		trimmed.LastTimestamp.Time = event.EventTime.Time
		if event.Series != nil {
			trimmed.LastTimestamp.Time = event.Series.LastObservedTime.Time
		}
	}
	return trimmed
}

// trimNotice has the Node's name in place of its UID, since a record has only the name.
func (c *Cache) trimNotice(event *corev1.Event) *corev1.Event {
	trimmed := &corev1.Event{ObjectMeta: identityOf(event)}
	if c.options.KeepNotice(event) {
		trimmed.InvolvedObject.UID = types.UID(text.Clean(event.InvolvedObject.Name, 253))
		trimmed.Reason = event.Reason
		trimmed.LastTimestamp.Time = cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
	}
	return trimmed
}

func identityOf(event *corev1.Event) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: event.Namespace, Name: text.Clean(event.Name, 320), ResourceVersion: event.ResourceVersion}
}

// NodeNotices returns the kept warnings of Karpenter about the Nodes of one name.
func (c *Cache) NodeNotices(node string) []*corev1.Event {
	return c.notices.about(subject{metav1.NamespaceDefault, types.UID(node)})
}

var lineBreaks = strings.NewReplacer("\r", "", "\n", " ")

// oneMaskedLine masks a message before it is cut, since a cut can hide a secret's shape. The copy lets go of the original.
func oneMaskedLine(message string) string {
	line := lineBreaks.Replace(strings.TrimRight(message, "\n"))
	return strings.Clone(strings.Join(lastwords.Message(line), ""))
}

// Events returns the kept Events about a pod. The kubelet names a static pod by its own UID, and not its mirror's. Those
// of other namespaces do not count, since their authors may have no rights in this one.
func (c *Cache) Events(pod *corev1.Pod) (events []*corev1.Event) {
	for _, uid := range slices.Compact([]types.UID{pod.UID, types.UID(wire.PodUID(pod))}) {
		events = append(events, c.events.about(subject{pod.Namespace, uid})...)
	}
	return events
}

// OnEvent sets the function that is called for each new or repeated Event that is kept, with its pod. It must not wait.
func (c *Cache) OnEvent(about func(PodKey, *corev1.Event)) {
	c.events.onChange(func(event *corev1.Event) {
		for _, key := range c.pods.keysOf(subjectOf(event)) {
			about(key, event)
		}
	})
}

// keysOf returns several only for a static pod, whose UID can be the same on several nodes.
func (s *podStore) keysOf(pod subject) (keys []PodKey) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	add := func(uid types.UID) {
		if s.outlines[uid].family.Value().namespace == pod.namespace {
			keys = append(keys, s.keyOf(uid))
		}
	}
	if _, exists := s.outlines[pod.uid]; exists {
		add(pod.uid)
		return keys
	}
	for key, uid := range s.mirrors {
		if key.UID == string(pod.uid) {
			add(uid)
		}
	}
	return keys
}
