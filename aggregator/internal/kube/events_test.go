package kube

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func newEvents() *eventStore {
	c := &Cache{options: Options{KeepEvent: func(event *corev1.Event) bool { return event.Reason != "Pulled" }}}
	return newEventStore(c.trimEvent)
}

func eventAbout(namespace, pod, name string) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, InvolvedObject: corev1.ObjectReference{UID: types.UID(pod)}, Reason: "Killing",
	}
}

func TestEachFieldOfAnEventIsBounded(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	event := eventAbout("a", huge, huge)
	event.InvolvedObject.FieldPath = huge
	event.Reason, event.Action, event.Type, event.Message, event.ReportingController = huge, huge, huge, huge, huge
	if size := newEvents().trim(event).Size(); size > 1500 {
		t.Errorf("%d bytes are kept", size)
	}
}

func TestAnEventIsMaskedBeforeItIsCut(t *testing.T) {
	event := eventAbout("a", "pod", "one")
	event.Message = "Liveness probe failed: two\nlines " + strings.Repeat(". ", 165) + "postgres://app:swordfish" + strings.Repeat("h", 200) + "@db\n"
	if got := newEvents().trim(event).Message; !strings.HasPrefix(got, "Liveness probe failed: two lines") || strings.Contains(got, "swordfish") {
		t.Errorf("got %q", got)
	}
}

func TestAStormOfEventsPushesOutOnlyItsOwn(t *testing.T) {
	s := newEvents()
	_ = s.Add(eventAbout("quiet", "pod", "one"))
	for i := range maxEvents + maxEventsPerPod + 1 {
		_ = s.Add(eventAbout("storm", fmt.Sprint(min(i, maxEvents)), fmt.Sprint(i)))
	}
	held := 0
	for _, events := range s.bySubject {
		held += len(events)
	}
	if held != maxEvents || len(s.about(subject{"quiet", "pod"})) != 1 || len(s.about(subject{"storm", types.UID(fmt.Sprint(maxEvents))})) != maxEventsPerPod {
		t.Errorf("%d Events are held", held)
	}
}

func TestAnEventIsHeldInItsLatestVersionOnly(t *testing.T) {
	s := newEvents()
	_ = s.Replace([]any{eventAbout("a", "listed", "zero")}, "")
	_ = s.Add(eventAbout("a", "first", "one"))
	_ = s.Update(eventAbout("a", "second", "one"))
	_ = s.Add(eventAbout("a", "third", "two"))
	_ = s.Delete(eventAbout("a", "third", "two"))
	unwanted := eventAbout("a", "listed", "zero")
	unwanted.Reason = "Pulled"
	_ = s.Update(unwanted)
	if len(s.bySubject) != 1 || len(s.about(subject{"a", "second"})) != 1 || !s.hasSynced() {
		t.Errorf("got %v", s.bySubject)
	}
}
