package verdict

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/internal/podstate"
)

func TestARecordSaysWhatRanForHowLong(t *testing.T) {
	sized := func(p *corev1.Pod) {
		p.Status.StartTime = new(metav1.Unix(10, 0))
		p.Status.ContainerStatuses[0].State.Terminated.StartedAt = metav1.Unix(70, 0)
		p.Spec.Containers[0].Image = "main:1"
		for i := range p.Spec.Containers {
			p.Spec.Containers[i].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("1"), "ephemeral-storage": resource.MustParse("1")}
		}
	}
	restarted := func(now corev1.ContainerState) change {
		return func(p *corev1.Pod) {
			status := &p.Status.ContainerStatuses[0]
			status.LastTerminationState, status.State, status.RestartCount = status.State, now, 3
			if now.Running != nil {
				status.ContainerID = "containerd://next"
			}
		}
	}
	runs := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	waits := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	for want, pod := range map[string]*corev1.Pod{
		"main:1, run 1, 2 CPUs for 90 s": failedPod(1, other(ended("other", 0, 50)), sized),
		"main:1, run 3, 1 CPUs for 30 s": failedPod(1, other(runs), sized, running, always, restarted(runs)),
		"main:1, run 4, 1 CPUs for 30 s": failedPod(1, other(runs), sized, running, always, restarted(waits)),
	} {
		v, _ := judge(pod, evidence.Evidence{})
		r := v.Record(podstate.Trim(pod, nil), evidence.Evidence{})
		_, run := r.OwnRun()
		got := fmt.Sprintf("%s, run %d, %v CPUs for %d s", r.Image, run.Number, r.Requests.Cpu(), r.RanSeconds)
		if got != want || len(r.Requests) != 1 || r.Limits.Memory().String() != "64Mi" {
			t.Errorf("got %s, want %s: %+v", got, want, r)
		}
	}
}
