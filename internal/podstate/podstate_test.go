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
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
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
		if err == nil && (pod.Name == "" || pod.Namespace == "" || strings.ContainsAny(pod.Name+pod.Namespace, "/ \x1b") || len(pod.Spec.Containers) > maxGoneContainers) {
			t.Errorf("accepted %v", pod)
		}
	})
}

func TestWhatIsKeptOfAPodIsBounded(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	pod := podWith(1, 0)
	pod.Annotations = map[string]string{}
	for _, key := range append([]string{api.TitusPodReasonAnnotation, api.TitusPodCallerAnnotation, api.PodCodeAnnotation}, annotations...) {
		pod.Annotations[key] = huge
	}
	c := &pod.Spec.Containers[0]
	c.Image = huge
	c.Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("1Gi")}
	for i := range 1000 {
		name := fmt.Sprint("a.example/", i)
		pod.OwnerReferences = append(pod.OwnerReferences, metav1.OwnerReference{Name: huge, UID: types.UID(huge), Controller: new(i == 7)})
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: name})
		c.Resources.Requests[corev1.ResourceName(name)] = resource.MustParse("1")
	}
	pod.Status.Message = huge
	pod.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Message: huge}}
	trimmed := Trim(pod, nil)
	if size := len(Pack(trimmed)); size > 16<<10 || trimmed.Spec.Containers[0].Resources.Requests.Memory().IsZero() || Controller(trimmed) == nil {
		t.Errorf("%d bytes are kept", size)
	}
}

func TestATombstoneHoldsNoSecretsValue(t *testing.T) {
	mounted := func(source corev1.VolumeSource) func(*corev1.Pod) {
		return func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "v", VolumeSource: source}}
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "v"}}
		}
	}
	projecting := func(source corev1.VolumeProjection) func(*corev1.Pod) {
		return mounted(corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{source}}})
	}
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		kept   bool
	}{
		"a variable": {change: func(p *corev1.Pod) {
			p.Spec.Containers[0].Env = []corev1.EnvVar{{ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{}}}}
		}},
		"a volume":                 {change: mounted(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{}})},
		"a projection":             {change: projecting(corev1.VolumeProjection{Secret: &corev1.SecretProjection{}})},
		"an opt-out":               {change: func(p *corev1.Pod) { p.Labels = map[string]string{api.LastWordsKey: "no"} }},
		"only the account's token": {projecting(corev1.VolumeProjection{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{}}), true},
	} {
		pod := podWith(1, 0)
		c.change(pod)
		status := &pod.Status.ContainerStatuses[0]
		status.State.Terminated.Message = "cannot log in with swordfish"
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{Reason: "StartError", Message: `exec: "run swordfish"`}
		trimmed := Trim(pod, nil)
		again := Trim(trimmed, nil)
		if strings.Contains(trimmed.String(), "swordfish") != c.kept || Quotable(again, &again.Spec.Containers[0]) != c.kept {
			t.Errorf("%s: got %v", name, trimmed)
		}
	}
}

func FuzzStoredVerdict(f *testing.F) {
	f.Add(StoredVerdict{Reason: `"quoted" <é>`, Basis: []EvidenceKind{BasisEnded}}.Condition().Message)
	f.Add("not JSON")
	f.Fuzz(func(t *testing.T, message string) {
		pod := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: api.VerdictCondition, Message: message}}}}
		read, ok := EndVerdict(pod)
		pod.Status.Conditions[0] = read.Condition()
		if again, _ := EndVerdict(pod); again.Condition() != read.Condition() || !ok && Judged(pod) {
			t.Errorf("got %+v, and then %+v", read, again)
		}
	})
}
