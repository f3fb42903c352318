package webhooks

import (
	"context"
	"encoding/json"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// adaptPatch compares two pods of our own type, and so leaves alone the fields that only a newer Kubernetes knows.
func (s *Server) adaptPatch(ctx context.Context, request *admissionv1.AdmissionRequest) (patch []byte, warnings []string) {
	var pod corev1.Pod
	if json.Unmarshal(request.Object.Raw, &pod) != nil {
		return nil, nil
	}
	pod.Namespace = request.Namespace
	adapted, warnings := s.Adapter.Adapt(ctx, &pod, ptr.Deref(request.DryRun, false))
	if adapted == nil {
		return nil, warnings
	}
	// None of these can fail on a pod that was just decoded.
	before, _ := json.Marshal(&pod)
	after, _ := json.Marshal(adapted)
	steps, _ := jsonpatch.CreatePatch(before, after)
	patch, _ = json.Marshal(steps)
	return patch, warnings
}
