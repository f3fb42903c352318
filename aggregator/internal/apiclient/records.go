package apiclient

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/tools/cache"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

func (w *Writer) nodeRecords() *gentype.ClientWithList[*api.NodeEpitaph, *api.NodeEpitaphList] {
	return gentype.NewClientWithList("nodeepitaphs", w.records, w.codec, "",
		func() *api.NodeEpitaph { return &api.NodeEpitaph{} }, func() *api.NodeEpitaphList { return &api.NodeEpitaphList{} })
}

func (w *Writer) podRecords(namespace string) *gentype.ClientWithList[*api.PodEpitaph, *api.PodEpitaphList] {
	return gentype.NewClientWithList("podepitaphs", w.records, w.codec, namespace,
		func() *api.PodEpitaph { return &api.PodEpitaph{} }, func() *api.PodEpitaphList { return &api.PodEpitaphList{} })
}

// Record returns the stored NodeEpitaph of that name, or nil.
func (w *Writer) Record(ctx context.Context, name string) (*api.NodeEpitaph, error) {
	record, err := w.nodeRecords().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return record, err
}

// EachRecord visits the stored NodeEpitaphs, holding a page of them at a time.
func (w *Writer) EachRecord(ctx context.Context, visit func(*api.NodeEpitaph) error) error {
	return each(ctx, 100, w.nodeRecords().List, visit)
}

// EachPodRecord does the same for the PodEpitaphs of a namespace, or with an empty name of all.
func (w *Writer) EachPodRecord(ctx context.Context, namespace string, visit func(*api.PodEpitaph) error) error {
	return each(ctx, 250, w.podRecords(namespace).List, visit)
}

func each[List interface {
	runtime.Object
	GetContinue() string
}, Item runtime.Object](ctx context.Context, limit int64, list func(context.Context, metav1.ListOptions) (List, error), visit func(Item) error) error {
	for options := (metav1.ListOptions{Limit: limit}); ; {
		page, err := list(ctx, options)
		if err != nil {
			return err
		}
		if err := meta.EachListItem(page, func(item runtime.Object) error { return visit(item.(Item)) }); err != nil {
			return err
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			return nil
		}
	}
}

// StoreRecord creates a NodeEpitaph, or updates one that was read before.
func (w *Writer) StoreRecord(ctx context.Context, record *api.NodeEpitaph) (*api.NodeEpitaph, error) {
	if record.ResourceVersion == "" {
		return w.nodeRecords().Create(ctx, record, metav1.CreateOptions{})
	}
	return w.nodeRecords().Update(ctx, record, metav1.UpdateOptions{})
}

// DeleteRecord deletes a NodeEpitaph. One that is gone or has changed is no error.
func (w *Writer) DeleteRecord(ctx context.Context, record *api.NodeEpitaph) error {
	if err := w.nodeRecords().Delete(ctx, record.Name, *metav1.NewRVDeletionPrecondition(record.ResourceVersion)); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

// RecordSource feeds an informer of NodeEpitaphs.
func (w *Writer) RecordSource() cache.ListerWatcher {
	return cache.NewListWatchFromClient(w.records, "nodeepitaphs", "", fields.Everything())
}

// PodRecord returns what the PodEpitaph of that name holds, or nil.
func (w *Writer) PodRecord(ctx context.Context, namespace, name string) (*api.PodRecord, error) {
	stored, err := w.podRecords(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &stored.Record, nil
}

// ChangePodRecord creates or updates a PodEpitaph. change gets the stored one, or an empty one, and returns whether
// it changed anything.
func (w *Writer) ChangePodRecord(ctx context.Context, namespace, name string, change func(*api.PodRecord) bool) error {
	records := w.podRecords(namespace)
	stored, err := records.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		stored = &api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{Name: name}}
		change(&stored.Record)
		_, err = records.Create(ctx, stored, metav1.CreateOptions{})
	case err == nil && change(&stored.Record):
		_, err = records.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return err
}

// DeletePodRecord deletes a PodEpitaph. One that is gone or replaced is no error.
func (w *Writer) DeletePodRecord(ctx context.Context, record metav1.Object) error {
	options := metav1.NewPreconditionDeleteOptions(string(record.GetUID()))
	if err := w.podRecords(record.GetNamespace()).Delete(ctx, record.GetName(), *options); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return nil
}
