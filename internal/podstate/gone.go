package podstate

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxGoneBytes is what a slot of the spool has room for, and maxPodBytes what that may inflate to.
	maxGoneBytes = 2020
	maxPodBytes  = 16 << 10
	// maxGoneContainers bounds the structs that so few bytes can become.
	maxGoneContainers = 64
)

// NeedsTombstone reports whether a deleted pod's verdict is missing, or is Unknown. Its exit may still be in the spool, and
// a leader that did not see the deletion can use that only together with the pod.
func NeedsTombstone(pod *corev1.Pod) bool {
	v, _ := EndVerdict(pod)
	return !Judged(pod) || v.Code == api.Unknown
}

// Tombstone makes a trimmed pod as small as it has to be: by deflating it, and then by dropping its labels, images and messages.
// One with dozens of containers may still be too large, and the spool then counts it as lost.
func Tombstone(pod *corev1.Pod, h History) *epitaphv1.GonePod {
	gone := &epitaphv1.GonePod{Uid: wire.PodUID(pod), Pod: Pack(pod), DeletedLate: h.DeletedLate, LostIds: h.LostIDs}
	if !h.DeletedAt.IsZero() {
		gone.DeletedAt = timestamppb.New(h.DeletedAt)
	}
	packedBytes := len(gone.GetPod())
	if proto.Size(gone) > maxGoneBytes {
		gone.Pod = deflate(gone.GetPod())
		gone.Deflated = true
	}
	if proto.Size(gone) > maxGoneBytes || packedBytes > maxPodBytes {
		gone.Pod = deflate(Pack(terse(pod)))
	}
	return gone
}

func terse(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Labels = nil
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].Image = ""
		}
	}
	pod.Status.Conditions = slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == api.RestartVerdictCondition
	})
	for _, status := range Statuses(pod) {
		for _, ended := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if ended != nil {
				ended.Message = ended.Message[:min(len(ended.Message), 128)]
			}
		}
	}
	return pod
}

// These writes go to memory, and cannot fail.
func deflate(plain []byte) []byte {
	var out bytes.Buffer
	writer, _ := flate.NewWriter(&out, flate.DefaultCompression)
	_, _ = writer.Write(plain)
	_ = writer.Close()
	return out.Bytes()
}

// ReadTombstone reads what Tombstone made on a node, and trusts none of it.
func ReadTombstone(gone *epitaphv1.GonePod) (*corev1.Pod, History, error) {
	packed := gone.GetPod()
	pod := &corev1.Pod{}
	if proto.Size(gone) > 2*maxGoneBytes {
		return nil, History{}, errors.New("the message is too large")
	}
	if gone.GetDeflated() {
		var err error
		packed, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxPodBytes+1))
		if err != nil {
			return nil, History{}, fmt.Errorf("inflate the pod: %w", err)
		}
	}
	if len(packed) > maxPodBytes || pod.Unmarshal(packed) != nil {
		return nil, History{}, errors.New("the pod is too large, or is no pod")
	}
	nameProblems := slices.Concat(
		validation.IsDNS1123Label(pod.Namespace), validation.IsDNS1123Subdomain(pod.Name), validation.IsDNS1123Label(string(pod.UID)))
	if len(nameProblems) > 0 || wire.PodUID(pod) != gone.GetUid() || !plausible(pod) {
		return nil, History{}, errors.New("the API server would not have accepted this pod")
	}
	h := History{Gone: true, DeletedLate: gone.GetDeletedLate(), LostIDs: gone.GetLostIds()}
	if gone.GetDeletedAt().IsValid() {
		h.DeletedAt = gone.GetDeletedAt().AsTime()
	}
	return pod, h, nil
}

func plausible(pod *corev1.Pod) bool {
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	return len(containers) <= maxGoneContainers && len(Statuses(pod)) <= maxGoneContainers &&
		!slices.ContainsFunc(containers, func(c corev1.Container) bool { return len(validation.IsDNS1123Label(c.Name)) > 0 })
}
