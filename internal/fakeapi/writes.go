package fakeapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/wire"
)

func (s *Server) answer(ctx context.Context, r *Request) (io.ReadCloser, error) {
	s.Lock()
	defer s.Unlock()
	if r.Verb == "watch" {
		return s.watch(ctx, r)
	}
	object, err := s.apply(r)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(r.encode(object))), nil
}

func (r *Request) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: kinds[r.Resource].Group, Resource: r.Resource}
}

func (s *Server) apply(r *Request) (runtime.Object, error) {
	if r.Verb == "list" {
		return s.list(r)
	}
	if r.Name == "" {
		return s.create(r)
	}
	stored := Get[Object](s, r.Resource, r.Namespace, r.Name)
	switch {
	case stored == nil:
		return nil, apierrors.NewNotFound(r.groupResource(), r.Name)
	case r.Verb == "get":
		return stored, nil
	case r.Verb == "patch":
		return s.patch(r, stored)
	}
	sent, _, err := decoder.Decode(r.Body, nil, nil)
	if r.Verb == "delete" && r.usesJSON() {
		sent = &metav1.DeleteOptions{}
		err = json.Unmarshal(r.Body, sent)
	}
	if err != nil {
		return nil, err
	}
	switch sent := sent.(type) {
	case *metav1.DeleteOptions:
		return stored, s.delete(r, stored, sent)
	case *policyv1.Eviction:
		return stored, s.delete(r, stored, sent.DeleteOptions)
	default:
		return s.update(r, stored, sent.(Object))
	}
}

func (s *Server) create(r *Request) (runtime.Object, error) {
	sent, _, err := decoder.Decode(r.Body, nil, nil)
	if err != nil {
		return nil, err
	}
	switch review := sent.(type) {
	case *authnv1.TokenReview:
		review.Status.User, review.Status.Authenticated = s.Users[review.Spec.Token]
		review.Status.Audiences = review.Spec.Audiences
		return review, nil
	case *authzv1.SubjectAccessReview:
		review.Status.Allowed = s.Allow != nil && s.Allow(review.Spec)
		return review, nil
	}
	object := sent.(Object)
	object.SetNamespace(r.Namespace)
	if Get[Object](s, r.Resource, r.Namespace, object.GetName()) != nil {
		return nil, apierrors.NewAlreadyExists(r.groupResource(), object.GetName())
	}
	r.noteWriter(nil, object)
	s.put(r.Resource, object, r)
	return object, nil
}

func (r *Request) conflict() error {
	return apierrors.NewConflict(r.groupResource(), r.Name, errors.New("the object has been modified"))
}

func (s *Server) update(r *Request, stored, sent Object) (runtime.Object, error) {
	if version := sent.GetResourceVersion(); version != "" && version != stored.GetResourceVersion() {
		return nil, r.conflict()
	}
	if sent.GetUID() != "" && sent.GetUID() != stored.GetUID() {
		if r.Verb == "update" {
			return nil, r.conflict()
		}
		immutable := field.Invalid(field.NewPath("metadata", "uid"), sent.GetUID(), "field is immutable")
		return nil, apierrors.NewInvalid(kinds[r.Resource].GroupKind(), r.Name, field.ErrorList{immutable})
	}
	sent.SetUID(stored.GetUID())
	sent.SetCreationTimestamp(stored.GetCreationTimestamp())
	r.noteWriter(stored, sent)
	s.put(r.Resource, sent, r)
	return sent, nil
}

func (s *Server) patch(r *Request, stored Object) (_ runtime.Object, err error) {
	patched := newObject(kinds[r.Resource]).(Object)
	var merged []byte
	switch r.patchType {
	case types.MergePatchType:
		merged, err = jsonpatch.MergePatch(mustJSON(stored), r.Body)
	case types.JSONPatchType:
		var steps jsonpatch.Patch
		steps, err = jsonpatch.DecodePatch(r.Body)
		if err == nil {
			merged, err = steps.Apply(mustJSON(stored))
		}
	default:
		merged, err = strategicpatch.StrategicMergePatch(mustJSON(stored), r.Body, patched)
	}
	if err == nil {
		err = json.Unmarshal(merged, patched)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return s.update(r, stored, patched)
}

func (s *Server) delete(r *Request, stored Object, options *metav1.DeleteOptions) error {
	want := ptr.Deref(options.Preconditions, metav1.Preconditions{})
	otherObject := want.UID != nil && *want.UID != stored.GetUID()
	otherVersion := want.ResourceVersion != nil && *want.ResourceVersion != stored.GetResourceVersion()
	if otherObject || otherVersion {
		return r.conflict()
	}
	if len(options.DryRun) > 0 {
		return nil
	}
	pod, isPod := stored.(*corev1.Pod)
	if !isPod {
		s.remove(r.Resource, stored, r)
		return nil
	}
	s.deletePod(r, pod.DeepCopy(), options)
	return nil
}

// deletePod leaves a running pod for its kubelet to remove, unless it gets no grace period.
func (s *Server) deletePod(r *Request, pod *corev1.Pod, options *metav1.DeleteOptions) {
	grace := *cmp.Or(options.GracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds, new(int64(30)))
	if wire.Finished(pod) {
		grace = 0
	}
	if r.Subresource == "eviction" {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI", LastTransitionTime: metav1.Now(),
		})
	}
	pod.DeletionGracePeriodSeconds = &grace
	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(time.Duration(grace) * time.Second)))
	s.put("pods", pod, r)
	if grace == 0 {
		s.remove("pods", pod, r)
	}
}
