package list

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestFaultsAreRankedByTheirNodes(t *testing.T) {
	report := func(node, signature string, count int32, second int64) corev1.Event {
		return corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Annotations: map[string]string{api.SignatureAnnotation: signature}},
			InvolvedObject: corev1.ObjectReference{Name: node}, Count: count, LastTimestamp: metav1.Unix(second, 0),
		}
	}
	got := rankFaults([]corev1.Event{
		report("a", "noisy", 9, 30), report("a", "wide", 1, 20), report("b", "wide", 2, 21), report("c", "old", 1, 1), report("c", "", 1, 30),
	}, time.Unix(10, 0))
	if len(got) != 2 || got[0].Signature != "wide" || got[0].Reports != 3 {
		t.Errorf("got %+v", got)
	}
}
