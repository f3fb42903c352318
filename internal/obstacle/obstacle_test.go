package obstacle

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func TestTheLastObstacleCountsUnlessThePodsOwnEndCausedIt(t *testing.T) {
	const prefix = `MountVolume.SetUp failed for volume "work" : `
	now := time.Now()
	for last, want := range map[string]string{
		`object "default"/"absent" not registered`: api.ObstacleSecret,
		`no space left on device`:                  api.ObstacleMount,
	} {
		events := []Event{{"FailedMount", prefix + `secret "absent" not found`, 1, now.Add(-time.Second)}, {"FailedMount", prefix + last, 1, now}}
		if got := Find(&corev1.Pod{}, nil, events, now, func(string) bool { return false }); got.Kind != want {
			t.Errorf("%s: got %+v", last, got)
		}
	}
}

func TestAPodThatWaitsForADevice(t *testing.T) {
	now := time.Now()
	events := []Event{{Reason: "FailedPrepareDynamicResources", Message: "DRA driver gpu.example.com is not registered", Count: 1, Last: now}}
	sentence, _ := Explain(Find(&corev1.Pod{}, nil, events, now, func(string) bool { return false }))
	if sentence != "The pod could not get its device: DRA driver gpu.example.com is not registered." {
		t.Errorf("got %q", sentence)
	}
}
