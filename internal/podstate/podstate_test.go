package podstate

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestADeletionKeepsItsFirstTime(t *testing.T) {
	version := func(phase corev1.PodPhase, deadline, grace int64) *corev1.Pod {
		pod := &corev1.Pod{Status: corev1.PodStatus{Phase: phase}}
		if deadline > 0 {
			pod.DeletionTimestamp = new(metav1.Unix(deadline, 0))
			pod.DeletionGracePeriodSeconds = &grace
		}
		return pod
	}
	asked := version(corev1.PodRunning, 130, 30)
	final := version(corev1.PodFailed, 110, 0)
	if h := (History{}).After(nil, asked).After(asked, final); h.DeletedAt.Unix() != 100 || h.DeletedLate {
		t.Errorf("a running pod: got %+v", h)
	}
	if h := (History{}).After(version(corev1.PodFailed, 0, 0), final); !h.DeletedAt.IsZero() || !h.DeletedLate {
		t.Errorf("a failed pod: got %+v", h)
	}
	if h := (History{}).After(nil, final); !h.DeletedAt.IsZero() || h.DeletedLate {
		t.Errorf("a pod first seen at its end: got %+v", h)
	}
}

func podWith(containers, messageBytes int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "batch", Name: "export-7x", UID: "6ec0bd7f-11c0-43da-975e-2a8ad9ebae0b"}}
	for i := range containers {
		name := fmt.Sprint("container-", i)
		noise := ""
		for len(noise) < messageBytes+64 {
			noise += fmt.Sprintf("%x", sha256.Sum256([]byte(name+noise)))
		}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: name, Env: []corev1.EnvVar{{Name: "KEY", Value: "hunter2"}},
			Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}},
			LivenessProbe: &corev1.Probe{
				ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"check", "hunter2"}}},
			},
		})
		id := "containerd://" + noise[:64]
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: name, ContainerID: id, State: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: 7, ContainerID: id, Message: noise[64:]},
			},
		})
	}
	return Trim(pod, nil)
}

func TestAPodsRemainsFitTheSpoolAndHoldNoSecret(t *testing.T) {
	history := History{DeletedAt: time.Unix(100, 0).UTC(), LostIDs: map[string]string{"main": "abc"}}
	for _, pod := range []*corev1.Pod{podWith(1, 0), podWith(20, 0), podWith(4, 4096)} {
		gone := Tombstone(pod, history)
		recalled, h, err := ReadTombstone(gone)
		if err != nil || proto.Size(gone) > maxGoneBytes {
			t.Fatalf("%d containers take %d bytes: %v", len(pod.Spec.Containers), proto.Size(gone), err)
		}
		last := len(pod.Spec.Containers) - 1
		if got := recalled.Status.ContainerStatuses[last]; got.ContainerID != pod.Status.ContainerStatuses[last].ContainerID || got.State.Terminated.ExitCode != 7 ||
			!h.Gone || !h.DeletedAt.Equal(history.DeletedAt) || h.LostIDs["main"] != "abc" || strings.Contains(recalled.String(),
			"hunter2") {
			t.Errorf("got %v and %+v", recalled, h)
		}
	}
}

func FuzzRecall(f *testing.F) {
	uid := string(podWith(0, 0).UID)
	for _, pod := range []*corev1.Pod{podWith(1, 0), podWith(20, 0)} {
		gone := Tombstone(pod, History{})
		f.Add(gone.GetPod(), gone.GetDeflated())
	}
	f.Add(deflate(make([]byte, 1<<20)), true)
	f.Add([]byte("\x0a\x03\x0a\x01/"), false)
	f.Fuzz(func(t *testing.T, packed []byte, deflated bool) {
		pod, _, err := ReadTombstone(&epitaphv1.GonePod{Uid: uid, Pod: packed, Deflated: deflated})
		if err == nil && (pod.Name == "" || pod.Namespace == "" || strings.ContainsAny(pod.Name+pod.Namespace, "/ \x1b") || len(pod.Spec.Containers) > maxContainers) {
			t.Errorf("accepted %v", pod)
		}
	})
}
