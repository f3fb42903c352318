package verdict

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

func frozen(p *corev1.Pod) {
	p.Status.Phase = corev1.PodRunning
	p.Status.ContainerStatuses[0].State = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Unix(10, 0)}}
}

func TestWhatANodesDeathExplains(t *testing.T) {
	ids, _ := evidence.Unfinished(failedPod(0, frozen))
	for name, c := range map[string]struct {
		pod       *corev1.Pod
		ids       []string
		deletedAt int64
		want      api.ReasonCode
	}{
		"a lost container":          {failedPod(255, reason("Unknown")), ids, 0, api.NodeRebooted},
		"a lost one that restarts":  {failedPod(255, running, always, reason("Unknown")), ids, 0, api.NodeRebooted},
		"a later run that was lost": {failedPod(255, reason("Unknown")), []string{"earlier"}, 0, api.Unknown},
		"an exit of its own":        {failedPod(1), ids, 0, api.ApplicationError},
		"an eviction afterwards":    {failedPod(0, frozen, deleting, disruption("DeletionByTaintManager")), ids, 400, api.NodeRebooted},
		"an eviction before":        {failedPod(0, frozen, deleting, disruption("EvictionByEvictionAPI")), ids, 20, api.EvictedByAPI},
		"PodGC, and no record":      {failedPod(0, frozen, deleting, disruption("DeletionByPodGC")), nil, 400, api.NodeLost},
		"no end yet":                {failedPod(0, frozen), ids, 0, ""},
	} {
		e := evidence.Evidence{Death: &api.NodeRecord{ReasonCode: api.NodeRebooted, Time: metav1.Unix(50, 0)}, Lost: api.LostPod{Containers: c.ids}}
		if c.deletedAt > 0 {
			e.DeletedAt = time.Unix(c.deletedAt, 0)
		}
		if v, _ := judge(c.pod, e); v.Code != c.want {
			t.Errorf("%s: got %+v, want %q", name, v, c.want)
		}
	}
}

func TestWhichContainersRanBeforeABoot(t *testing.T) {
	restarted := failedPod(255, reason("Unknown"), func(p *corev1.Pod) {
		s := &p.Status.ContainerStatuses[0]
		s.LastTerminationState = s.State
		s.LastTerminationState.Terminated.ContainerID = "containerd://before"
	}, frozen)
	restarted.Status.ContainerStatuses[0].State.Running.StartedAt = metav1.Unix(200, 0)
	if ids, _ := evidence.RanBefore(time.Unix(90, 0))(restarted); !slices.Equal(ids, []string{"before"}) {
		t.Errorf("got %v for a container that has restarted", ids)
	}
	for booted, want := range map[int64]bool{5: false, 90: true} {
		if _, died := evidence.RanBefore(time.Unix(booted, 0))(failedPod(0, frozen)); died != want {
			t.Errorf("with a boot at %d: got %v", booted, died)
		}
	}
}

// CRI-O forgets its containers when it boots, so the kubelet makes up a last state that has no ID.
func TestARestartAfterARebootThatLostTheContainersID(t *testing.T) {
	before := failedPod(0, frozen, always)
	now := failedPod(0, running, always, func(p *corev1.Pod) {
		p.Status.ContainerStatuses[0] = corev1.ContainerStatus{
			Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}},
			LastTerminationState: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown"},
			},
		}
	})
	ids, _ := evidence.Unfinished(before)
	e := evidence.Evidence{Death: &api.NodeRecord{ReasonCode: api.NodeRebooted}, Lost: api.LostPod{Containers: ids}}
	forgetful, _ := judge(now, e)
	e.History = e.After(before, now)
	v, _ := judge(now, e)
	if v.Code != api.NodeRebooted || v.Stage != podstate.Restarted || forgetful.Code != api.Unknown {
		t.Errorf("got %+v, and without the earlier version %+v", v, forgetful)
	}
	if !v.Supersedes(forgetful.StoredVerdict) || forgetful.Supersedes(v.StoredVerdict) {
		t.Errorf("%+v must replace %+v, and never the reverse", v, forgetful)
	}
}
