package kube

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/aggregator/internal/fairmap"
)

// Any tenant can make Events, so their number is bounded: at about 1 KiB each, and by what judging one pod may cost.
const maxEvents, maxEventsPerPod = 50_000, 256

// subject is the pod that an Event is about.
type subject struct {
	namespace string
	uid       types.UID
}

func subjectOf(event *corev1.Event) subject {
	return subject{event.Namespace, event.InvolvedObject.UID}
}

// eventStore holds the latest trimmed Events. It implements cache.TransformingStore.
type eventStore struct {
	trim func(*corev1.Event) *corev1.Event

	mu        sync.Mutex
	synced    bool
	byName    *fairmap.Map[string, *corev1.Event]
	bySubject map[subject][]*corev1.Event // oldest first
	changed   func(*corev1.Event)
}

func newEventStore(trim func(*corev1.Event) *corev1.Event) *eventStore {
	s := &eventStore{trim: trim, changed: func(*corev1.Event) {}}
	s.clear()
	return s
}

func (s *eventStore) clear() {
	s.byName = fairmap.New[string, *corev1.Event](maxEvents)
	s.bySubject = map[subject][]*corev1.Event{}
}

func (s *eventStore) hasSynced() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced
}

func (s *eventStore) about(pod subject) []*corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.bySubject[pod])
}

func (s *eventStore) onChange(changed func(*corev1.Event)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = changed
}

func (s *eventStore) put(event *corev1.Event) {
	s.remove(event)
	if event.Reason == "" {
		return
	}
	pod := subjectOf(event)
	if earlier := s.bySubject[pod]; len(earlier) == maxEventsPerPod {
		s.remove(earlier[0])
	}
	s.bySubject[pod] = append(s.bySubject[pod], event)
	if dropped := s.byName.Set(event.Namespace, event.Name, event); dropped != nil {
		s.unindex(dropped.Value)
	}
}

// remove takes any version of an Event.
func (s *eventStore) remove(event *corev1.Event) {
	if held, ok := s.byName.Get(event.Namespace, event.Name); ok {
		s.byName.Delete(event.Namespace, event.Name)
		s.unindex(held)
	}
}

func (s *eventStore) unindex(held *corev1.Event) {
	pod := subjectOf(held)
	s.bySubject[pod] = slices.DeleteFunc(s.bySubject[pod], func(event *corev1.Event) bool { return event == held })
	if len(s.bySubject[pod]) == 0 {
		delete(s.bySubject, pod)
	}
}

// store tells of the Events once it has let go of the lock.
func (s *eventStore) store(objects []any, replace bool) {
	events := listed[*corev1.Event](objects)
	s.mu.Lock()
	if replace {
		s.clear()
		s.synced = true
	}
	for _, event := range events {
		s.put(event)
	}
	changed := s.changed
	s.mu.Unlock()
	for _, event := range events {
		if event.Reason != "" {
			changed(event)
		}
	}
}

func (s *eventStore) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.trim(object.(*corev1.Event)), nil }
}

// Replace takes a list, whose Events are trimmed already. It is in the order of their names.
func (s *eventStore) Replace(objects []any, _ string) error {
	slices.SortStableFunc(objects, func(a, b any) int {
		return a.(*corev1.Event).LastTimestamp.Compare(b.(*corev1.Event).LastTimestamp.Time)
	})
	s.store(objects, true)
	return nil
}

func (s *eventStore) Add(object any) error {
	s.store([]any{s.trim(object.(*corev1.Event))}, false)
	return nil
}

func (s *eventStore) Update(object any) error { return s.Add(object) }

func (s *eventStore) Delete(object any) error {
	event := s.trim(object.(*corev1.Event))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(event)
	return nil
}

func (s *eventStore) Resync() error { return nil }
