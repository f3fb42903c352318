package fakeapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// selector knows labels, and the fields that Epitaph selects by.
func (r *Request) selector() (func(Object) bool, error) {
	byField, fieldErr := fields.ParseSelector(r.query.Get("fieldSelector"))
	byLabel, labelErr := labels.Parse(r.query.Get("labelSelector"))
	return func(object Object) bool {
		var set fields.Set
		switch o := object.(type) {
		case *corev1.Pod:
			set = fields.Set{
				"spec.nodeName": o.Spec.NodeName, "spec.serviceAccountName": o.Spec.ServiceAccountName,
				"status.phase": string(o.Status.Phase),
			}
		case *api.PodEpitaph:
			set = fields.Set{"record.podName": o.Record.PodName, "record.nodeName": o.Record.NodeName}
		case *corev1.Event:
			set = fields.Set{
				"involvedObject.kind": o.InvolvedObject.Kind, "involvedObject.name": o.InvolvedObject.Name,
				"involvedObject.uid": string(o.InvolvedObject.UID), "source": o.Source.Component, "reason": o.Reason,
			}
		}
		set = fields.Set(labels.Merge(labels.Set(set), labels.Set{"metadata.name": object.GetName()}))
		inNamespace := r.Namespace == "" || r.Namespace == object.GetNamespace()
		return inNamespace && byField.Matches(set) && byLabel.Matches(labels.Set(object.GetLabels()))
	}, errors.Join(fieldErr, labelErr)
}

// list ignores a limit, as a server may.
func (s *Server) list(r *Request) (runtime.Object, error) {
	selected, err := r.selector()
	if err != nil {
		return nil, err
	}
	var items []runtime.Object
	for _, object := range List[Object](s, r.Resource) {
		if selected(object) {
			items = append(items, object)
		}
	}
	kind := kinds[r.Resource]
	kind.Kind += "List"
	list := newObject(kind)
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(s.version))
	return list, meta.SetList(list, items)
}

// watchBody is the endless answer to a watch.
type watchBody struct {
	ctx      context.Context
	cancel   context.CancelFunc
	request  *Request
	selected func(Object) bool
	next     int // in the resource's history
	unread   bytes.Buffer
}

func (s *Server) watch(ctx context.Context, r *Request) (io.ReadCloser, error) {
	selected, err := r.selector()
	if err != nil {
		return nil, err
	}
	w := &watchBody{request: r, selected: selected}
	from, _ := strconv.Atoi(r.query.Get("resourceVersion"))
	if r.query.Get("sendInitialEvents") == "true" {
		if !s.StreamsLists {
			return nil, apierrors.NewBadRequest("this server cannot stream a list")
		}
		w.addList(s)
		from = s.version
	}
	byVersion := func(e event, version int) int { return e.version - version }
	w.next, _ = slices.BinarySearchFunc(s.resources[r.Resource].history, from+1, byVersion)
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w, nil
}

func (w *watchBody) addList(s *Server) {
	for _, object := range List[Object](s, w.request.Resource) {
		if w.selected(object) {
			w.unread.Write(w.request.encodeEvent(apiwatch.Added, object))
		}
	}
	end := newObject(kinds[w.request.Resource]).(Object)
	end.SetResourceVersion(strconv.Itoa(s.version))
	end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
	w.unread.Write(w.request.encodeEvent(apiwatch.Bookmark, end))
}

func (w *watchBody) Read(to []byte) (int, error) {
	for w.unread.Len() == 0 {
		if w.awaitEvent() != nil {
			return 0, io.EOF
		}
	}
	return w.unread.Read(to)
}

func (w *watchBody) awaitEvent() error {
	client := w.request.Client
	client.Server.Lock()
	c := *client.Server.resources[w.request.Resource]
	client.Server.Unlock()
	if w.next == len(c.history) {
		select {
		case <-w.ctx.Done():
		case <-c.grown:
		}
		return w.ctx.Err()
	}
	e := c.history[w.next]
	w.next++
	if !w.selected(e.object) {
		return nil
	}
	w.unread.Write(w.request.encodeEvent(e.kind, e.object))
	if client.BeforeEvent == nil {
		return nil
	}
	return client.BeforeEvent(w.ctx, w.request)
}

func (w *watchBody) Close() error {
	w.cancel()
	return nil
}
