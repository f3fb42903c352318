package podcontroller

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
)

func TestTheLastHealthyVersion(t *testing.T) {
	now := time.Now()
	hoursOld := map[string]time.Duration{"old": 100, "v1": 3, "v2": 2, "v3": 1}
	podOf := func(image, state string) *corev1.Pod {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}, Status: corev1.PodStatus{Phase: corev1.PodPhase(state)}}
		pod.CreationTimestamp = metav1.NewTime(now.Add(-hoursOld[image] * time.Hour))
		if pod.Status.Phase == corev1.PodRunning {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		return pod
	}
	// The last pod of each story is the one that dies.
	for story, want := range map[string]string{
		"v1:Running v2:Pending":                       "v1",
		"v1:Running v2:Running v1:Running v2:Failed":  "v1",
		"v2:Running v1:Succeeded v2:Failed":           "v1",
		"v1:Running v2:Running v2:Failed v3:Pending":  "v1",
		"v1:Running v2:Running v2:Failed v3:Running":  "v1",
		"old:Running old:Failed v1:Running":           "old",
		"v1:Running v2:Succeeded v2:Failed":           "",
		"v1:Running v2:Running v3:Running v1:Running": "",
		"v1:Pending v2:Running":                       "",
		"old:Running":                                 "",
	} {
		vs := versions{byOwner: lru.New(1)}
		var pod *corev1.Pod
		for step := range strings.FieldsSeq(story) {
			image, state, _ := strings.Cut(step, ":")
			pod = podOf(image, state)
			vs.note("owner", pod, now)
		}
		got := ""
		for _, healthy := range vs.healthyBefore("owner", pod, now) {
			got += healthy.Image
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", story, got, want)
		}
	}
}
