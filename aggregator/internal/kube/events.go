package kube

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

// A field selector has no "or", so this one leaves out the commonest Events and trimEvent empties the other ones.
const eventSelector = "involvedObject.kind=Pod,source!=epitaph,reason!=Scheduled,reason!=FailedScheduling,reason!=Pulling," +
	"reason!=Pulled,reason!=Created,reason!=Started,reason!=BackOff,reason!=Failed"

func subjectUID(event *corev1.Event) []string {
	if event.Reason == "" {
		return nil
	}
	return []string{string(event.InvolvedObject.UID)}
}

// trimEvent also turns the fields of events.k8s.io into those of the core API.
func (c *Cache) trimEvent(event *corev1.Event) *corev1.Event {
	trimmed := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: event.Namespace, Name: event.Name, ResourceVersion: event.ResourceVersion},
	}
	if !c.options.KeepEvent(event) {
		return trimmed
	}
	trimmed.InvolvedObject = corev1.ObjectReference{UID: event.InvolvedObject.UID, FieldPath: event.InvolvedObject.FieldPath}
	trimmed.Reason = text.Clean(event.Reason, 128)
	trimmed.Action = text.Clean(event.Action, 128)
	trimmed.Type = event.Type
	trimmed.Message = text.Clean(strings.TrimRight(event.Message, "\n"), 512)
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

// Events returns the kept Events about a pod. The kubelet names a static pod by its own UID, and not its mirror's.
func (c *Cache) Events(pod *corev1.Pod) (events []*corev1.Event) {
	for _, uid := range slices.Compact([]string{string(pod.UID), wire.PodUID(pod)}) {
		for _, event := range indexed[*corev1.Event](c.events, byKey, uid) {
			if event.Namespace == pod.Namespace { // the author of any other may have no rights in the pod's namespace
				events = append(events, event)
			}
		}
	}
	return events
}

// OnEvent calls a function for the pod of each new or repeated Event that is kept.
func (c *Cache) OnEvent(about func(PodKey)) error {
	notify := func(object any) {
		for _, s := range c.podsWith(string(object.(*corev1.Event).InvolvedObject.UID)) {
			about(PodKey{s.node.Value(), s.uidOnNode})
		}
	}
	_, err := c.events.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: notify, UpdateFunc: func(_, now any) { notify(now) }})
	return err
}
