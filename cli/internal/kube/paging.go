package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/pager"
)

// ListAll collects what EachItem visits.
func ListAll[T any](
	ctx context.Context, c *Cluster, groupVersion, namespace, resource string, options metav1.ListOptions,
) (all []T, err error) {
	err = EachItem(ctx, c, groupVersion, namespace, resource, options, func(item T) error {
		all = append(all, item)
		return nil
	})
	return all, err
}

// EachItem visits every object of a resource, a page at a time. An empty namespace means all, or a cluster-scoped resource.
func EachItem[T any](
	ctx context.Context, c *Cluster, groupVersion, namespace, resource string, options metav1.ListOptions, visit func(T) error,
) error {
	parsed, err := schema.ParseGroupVersion(groupVersion)
	if err != nil {
		return err
	}
	client := c.dynamic.Resource(parsed.WithResource(resource)).Namespace(namespace)
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	})
	pages.PageBufferSize = 0 // it then fetches only one page ahead
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		var item T
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.(*unstructured.Unstructured).Object, &item); err != nil {
			return fmt.Errorf("read the %s: %w", resource, err)
		}
		return visit(item)
	})
}

// Get reads an object of any resource, in the namespace that the user has chosen.
func (c *Cluster) Get(ctx context.Context, resource schema.GroupVersionResource, name string) (*unstructured.Unstructured, error) {
	return c.dynamic.Resource(resource).Namespace(c.Namespace).Get(ctx, name, metav1.GetOptions{})
}
