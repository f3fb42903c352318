// Package history reads the deaths that a cluster remembers: the records, and the verdicts on pods that have none.
package history

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
)

// records lists PodEpitaphs or NodeEpitaphs. right is the permission to name if the user lacks it.
func records[T any](ctx context.Context, c *kube.Cluster, namespace, resource string, selector fields.Set, right string) ([]T, error) {
	options := metav1.ListOptions{FieldSelector: selector.AsSelector().String()}
	all, err := kube.ListAll[T](ctx, c, api.GroupVersion.String(), namespace, resource, options)
	// Where Epitaph is not installed, only an administrator gets NotFound. Others get Forbidden, so discovery must tell.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		_, discoveryErr := c.Discovery().ServerResourcesForGroupVersion(api.GroupVersion.String())
		if apierrors.IsNotFound(discoveryErr) || apierrors.IsNotFound(err) {
			return nil, errors.New("this cluster has no Epitaph; " + kube.HowToInstall)
		}
	}
	return all, kube.WithPermissionHint(right, err)
}

// PodRecords returns the latest first.
func PodRecords(ctx context.Context, c *kube.Cluster, selector fields.Set) ([]api.PodEpitaph, error) {
	right := `the role "view" ` + c.InNamespace()
	if c.Namespace == "" {
		right = "the ClusterRole epitaph-watcher, or name a namespace with -n"
	}
	all, err := records[api.PodEpitaph](ctx, c, c.Namespace, "podepitaphs", selector, right)
	for i := range all {
		r := &all[i].Record
		r.Advice = cmp.Or(r.Advice, r.GeneralAdvice())
	}
	slices.SortStableFunc(all, latestFirst)
	return all, err
}

func latestFirst(a, b api.PodEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) }

// NodeRecords returns a node's records, or every node's for an empty name, with the latest first.
func NodeRecords(ctx context.Context, c *kube.Cluster, node string) ([]api.NodeEpitaph, error) {
	selector := fields.Set{}
	if node != "" {
		selector["record.nodeName"] = node
	}
	all, err := records[api.NodeEpitaph](ctx, c, "", "nodeepitaphs", selector, "the ClusterRole epitaph-watcher")
	slices.SortStableFunc(all, func(a, b api.NodeEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	return all, err
}
