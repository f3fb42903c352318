// Package fakeapi is a Kubernetes API server in memory, for tests in virtual time. Clients reach it through an
// http.RoundTripper, so their own encoding, preconditions and cancellation are tested too.
//
// It has resource versions, watches, patches, preconditions and graceful deletion. It has no validation, defaults, RBAC
// or admission. e2e/controlplane checks that it answers as the real one does.
package fakeapi

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// kinds are the resources that it serves.
var kinds = map[string]schema.GroupVersionKind{
	"configmaps":                      corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	"events":                          corev1.SchemeGroupVersion.WithKind("Event"),
	"limitranges":                     corev1.SchemeGroupVersion.WithKind("LimitRange"),
	"resourcequotas":                  corev1.SchemeGroupVersion.WithKind("ResourceQuota"),
	"namespaces":                      corev1.SchemeGroupVersion.WithKind("Namespace"),
	"nodes":                           corev1.SchemeGroupVersion.WithKind("Node"),
	"persistentvolumes":               corev1.SchemeGroupVersion.WithKind("PersistentVolume"),
	"pods":                            corev1.SchemeGroupVersion.WithKind("Pod"),
	"secrets":                         corev1.SchemeGroupVersion.WithKind("Secret"),
	"services":                        corev1.SchemeGroupVersion.WithKind("Service"),
	"deployments":                     appsv1.SchemeGroupVersion.WithKind("Deployment"),
	"replicasets":                     appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
	"statefulsets":                    appsv1.SchemeGroupVersion.WithKind("StatefulSet"),
	"controllerrevisions":             appsv1.SchemeGroupVersion.WithKind("ControllerRevision"),
	"cronjobs":                        batchv1.SchemeGroupVersion.WithKind("CronJob"),
	"jobs":                            batchv1.SchemeGroupVersion.WithKind("Job"),
	"leases":                          coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	"endpointslices":                  discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
	"poddisruptionbudgets":            policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"),
	"tokenreviews":                    authnv1.SchemeGroupVersion.WithKind("TokenReview"),
	"subjectaccessreviews":            authzv1.SchemeGroupVersion.WithKind("SubjectAccessReview"),
	"validatingwebhookconfigurations": registrationv1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"),
	"mutatingwebhookconfigurations":   registrationv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
	"nodeepitaphs":                    api.GroupVersion.WithKind("NodeEpitaph"),
	"podlastwords":                    api.GroupVersion.WithKind("PodLastWords"),
	"podepitaphs":                     api.GroupVersion.WithKind("PodEpitaph"),
}

// Object is any stored object.
type Object interface {
	runtime.Object
	metav1.Object
}

// Change is one write. Before is nil for a creation, and After for a deletion.
type Change struct {
	Resource      string
	Before, After Object
	// By is nil where the test itself wrote.
	By *Request
}

// Server holds every object and every change, without bound. The caller of its methods holds the lock, and so do the
// functions that it calls. Nobody may change an object that it has stored.
type Server struct {
	sync.Mutex
	// OnChange, if set, sees each write.
	OnChange func(Change)
	// Users are the owners of tokens, and Allow answers reviews of their rights.
	Users map[string]authnv1.UserInfo
	Allow func(authzv1.SubjectAccessReviewSpec) bool
	// StreamsLists allows a watch to begin with the whole list, as a newer etcd does.
	StreamsLists bool

	version   int
	resources map[string]*collection
}

type collection struct {
	objects map[string]Object // by namespace and name
	history []event
	grown   chan struct{} // closed at the next event
}

type event struct {
	version int
	kind    apiwatch.EventType
	object  Object
}

// New returns an empty server.
func New() *Server {
	s := &Server{Users: map[string]authnv1.UserInfo{}, version: 1, resources: map[string]*collection{}}
	for resource := range kinds {
		s.resources[resource] = &collection{objects: map[string]Object{}, grown: make(chan struct{})}
	}
	return s
}

// Version is the resource version of the latest write.
func (s *Server) Version() int { return s.version }

// Get returns an object, or nil.
func Get[T Object](s *Server, resource, namespace, name string) T {
	object, _ := s.resources[resource].objects[namespace+"/"+name].(T)
	return object
}

// List returns a resource's objects, by namespace and name.
func List[T Object](s *Server, resource string) []T {
	objects := s.resources[resource].objects
	list := make([]T, 0, len(objects))
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		list = append(list, objects[key].(T))
	}
	return list
}

// Edit stores a changed copy of an object.
func Edit[T Object](s *Server, resource string, object T, edit func(T)) {
	changed := object.DeepCopyObject().(T)
	edit(changed)
	s.Put(resource, changed)
}

// Put creates or replaces an object, and gives it its version. A new one also gets its UID and its time.
func (s *Server) Put(resource string, object Object) { s.put(resource, object, nil) }

// Remove deletes an object at once.
func (s *Server) Remove(resource string, object Object) { s.remove(resource, object, nil) }

func keyOf(object Object) string { return object.GetNamespace() + "/" + object.GetName() }

func (s *Server) put(resource string, object Object, by *Request) {
	objects := s.resources[resource].objects
	before := objects[keyOf(object)]
	kind := apiwatch.Modified
	if before == nil {
		kind = apiwatch.Added
		object.SetUID(types.UID(fmt.Sprintf("uid-%06d", s.version)))
		object.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	}
	object.GetObjectKind().SetGroupVersionKind(kinds[resource])
	objects[keyOf(object)] = object
	s.publish(kind, object, Change{resource, before, object, by})
}

func (s *Server) remove(resource string, object Object, by *Request) {
	delete(s.resources[resource].objects, keyOf(object))
	s.publish(apiwatch.Deleted, object.DeepCopyObject().(Object), Change{resource, object, nil, by})
}

func (s *Server) publish(kind apiwatch.EventType, object Object, change Change) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	c := s.resources[change.Resource]
	c.history = append(c.history, event{s.version, kind, object})
	close(c.grown)
	c.grown = make(chan struct{})
	if s.OnChange != nil {
		s.OnChange(change)
	}
}
