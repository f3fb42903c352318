package wire

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyAKubeletsMirrorGoesByAnotherUID(t *testing.T) {
	for name, c := range map[string]struct {
		claim   string
		started *metav1.Time
		want    string
	}{
		"a static pod's mirror":     {"hash", &metav1.Time{}, "hash"},
		"a pod that claims to be":   {"neighbor", nil, "own"},
		"a path":                    {"../../etc", &metav1.Time{}, "own"},
		"the folder above":          {"..", &metav1.Time{}, "own"},
		"a pod that claims nothing": {"", &metav1.Time{}, "own"},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: "own", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: c.claim}},
			Status:     corev1.PodStatus{StartTime: c.started},
		}
		if got := PodUID(pod); got != c.want || Critical(pod) != (c.want == "hash") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
