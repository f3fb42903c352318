package main

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestMemoryIsDrawnAgainstItsLimit(t *testing.T) {
	got := drawMemory(&api.MemoryUse{Samples: []int64{-1, 100, 400, 9999}, LimitBytes: 700, StepSeconds: 60})
	if !strings.HasPrefix(got, "▁▂▅██  over 4 min") || drawMemory(&api.MemoryUse{LimitBytes: 1}) != "" {
		t.Errorf("got %q", got)
	}
}

func TestAWaitingPodIsDiagnosed(t *testing.T) {
	now := time.Now()
	pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main"}}}}
	events := []corev1.Event{{Reason: "FailedMount", Message: `secret "s" not found`, LastTimestamp: metav1.NewTime(now)}}
	if got := diagnose(pod, events, now); got.Obstacle.Kind != api.ObstacleSecret || len(got.Warnings) != 1 {
		t.Errorf("got %+v", got)
	}
	pod.Status.ContainerStatuses[0].ContainerID = "containerd://id"
	if got := diagnose(pod, events, now); got.Obstacle != nil || len(got.Warnings) != 1 {
		t.Errorf("once it runs: got %+v", got)
	}
}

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
