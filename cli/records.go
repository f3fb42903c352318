package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func (c *cluster) objectNames(ctx context.Context, resource string) ([]string, error) {
	all, err := listAll[metav1.PartialObjectMetadata](ctx, c, "v1", "", resource, metav1.ListOptions{})
	return distinct(all, func(o metav1.PartialObjectMetadata) string { return o.Name }), err
}

// records lists PodEpitaphs or NodeEpitaphs. right is the permission to name if the user lacks it.
func records[T any](ctx context.Context, c *cluster, namespace, resource string, selector fields.Set, right string) ([]T, error) {
	options := metav1.ListOptions{FieldSelector: selector.AsSelector().String()}
	all, err := listAll[T](ctx, c, api.GroupVersion.String(), namespace, resource, options)
	// Where Epitaph is not installed, only an administrator gets NotFound. Others get Forbidden, so discovery must tell.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		_, discoveryErr := c.Discovery().ServerResourcesForGroupVersion(api.GroupVersion.String())
		if apierrors.IsNotFound(discoveryErr) || apierrors.IsNotFound(err) {
			return nil, errors.New("this cluster has no Epitaph; " + howToInstall)
		}
	}
	return all, withPermissionHint(right, err)
}

// podRecords returns the latest first.
func (c *cluster) podRecords(ctx context.Context, selector fields.Set) ([]api.PodEpitaph, error) {
	right := `the role "view" ` + c.inNamespace()
	if c.namespace == "" {
		right = "the ClusterRole epitaph-watcher, or name a namespace with -n"
	}
	all, err := records[api.PodEpitaph](ctx, c, c.namespace, "podepitaphs", selector, right)
	for i := range all {
		r := &all[i].Record
		r.Advice = cmp.Or(r.Advice, r.GeneralAdvice())
	}
	slices.SortStableFunc(all, latestFirst)
	return all, err
}

func latestFirst(a, b api.PodEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) }

// nodeRecords returns a node's records, or every node's for an empty name, with the latest first.
func (c *cluster) nodeRecords(ctx context.Context, node string) ([]api.NodeEpitaph, error) {
	selector := fields.Set{}
	if node != "" {
		selector["record.nodeName"] = node
	}
	all, err := records[api.NodeEpitaph](ctx, c, "", "nodeepitaphs", selector, "the ClusterRole epitaph-watcher")
	slices.SortStableFunc(all, func(a, b api.NodeEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	return all, err
}
