package main

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

func listAll[T any](
	ctx context.Context, c *cluster, groupVersion, namespace, resource string, options metav1.ListOptions,
) (all []T, err error) {
	err = eachItem(ctx, c, groupVersion, namespace, resource, options, func(item T) error {
		all = append(all, item)
		return nil
	})
	return all, err
}

// eachItem visits every object of a resource, a page at a time. An empty namespace means all, or a cluster-scoped resource.
func eachItem[T any](
	ctx context.Context, c *cluster, groupVersion, namespace, resource string, options metav1.ListOptions, visit func(T) error,
) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.listPage(ctx, groupVersion, namespace, resource, options)
	})
	pages.PageBufferSize = 0 // it then fetches only one page ahead
	return pages.EachListItem(ctx, options, func(object runtime.Object) error {
		var item T
		if err := json.Unmarshal(object.(*runtime.Unknown).Raw, &item); err != nil {
			return fmt.Errorf("read the %s: %w", resource, err)
		}
		return visit(item)
	})
}

// listPage leaves each item as JSON in a runtime.Unknown, so that the caller can decode it into any struct.
func (c *cluster) listPage(
	ctx context.Context, groupVersion, namespace, resource string, options metav1.ListOptions,
) (runtime.Object, error) {
	root := path.Join("/apis", groupVersion)
	if groupVersion == "v1" {
		root = "/api/v1"
	}
	result := c.CoreV1().RESTClient().Get().
		AbsPath(root).
		NamespaceIfScoped(namespace, namespace != "").
		Resource(resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", "application/json").
		Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	raw, _ := result.Raw()
	var page metav1.List
	if err := json.Unmarshal(raw, &page); err != nil {
		return nil, fmt.Errorf("read the %s: %w", resource, err)
	}
	list := &metainternalversion.List{ListMeta: page.ListMeta}
	for _, item := range page.Items {
		list.Items = append(list.Items, &runtime.Unknown{Raw: item.Raw})
	}
	return list, nil
}
