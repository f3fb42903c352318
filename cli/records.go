package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

func listAll[T any](ctx context.Context, c *cluster, groupVersion, namespace, resource string, options metav1.ListOptions) (all []T, err error) {
	err = eachItem(ctx, c, groupVersion, namespace, resource, options, func(item T) error { all = append(all, item); return nil })
	return all, err
}

// eachItem visits every object of a resource, and holds a page at a time. An empty namespace means all, or none.
func eachItem[T any](ctx context.Context, c *cluster, groupVersion, namespace, resource string, options metav1.ListOptions, visit func(T) error) error {
	root := path.Join("/apis", groupVersion)
	if groupVersion == "v1" {
		root = "/api/v1"
	}
	for options.Limit = 500; ; {
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		result := c.CoreV1().RESTClient().Get().AbsPath(root).NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).SetHeader("Accept", "application/json").Do(ctx)
		if err := result.Error(); err != nil {
			return err
		}
		raw, _ := result.Raw()
		if err := json.Unmarshal(raw, &page); err != nil {
			return fmt.Errorf("read the %s: %w", resource, err)
		}
		for _, item := range page.Items {
			if err := visit(item); err != nil {
				return err
			}
		}
		options.Continue = page.Metadata.Continue
		if options.Continue == "" {
			return nil
		}
	}
}

func (c *cluster) names(ctx context.Context, resource string) ([]string, error) {
	all, err := listAll[metav1.PartialObjectMetadata](ctx, c, "v1", "", resource, metav1.ListOptions{})
	return distinct(all, func(o metav1.PartialObjectMetadata) string { return o.Name }), err
}

func records[T any](ctx context.Context, c *cluster, namespace, resource string, selector fields.Set, right string) ([]T, error) {
	all, err := listAll[T](ctx, c, api.GroupVersion.String(), namespace, resource, metav1.ListOptions{FieldSelector: selector.AsSelector().String()})
	// Without the install, nobody but an administrator has the right either.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		if _, missing := c.Discovery().ServerResourcesForGroupVersion(api.GroupVersion.String()); apierrors.IsNotFound(missing) || apierrors.IsNotFound(err) {
			return nil, errors.New("this cluster has no Epitaph; " + howToInstall)
		}
	}
	return all, needs(right, err)
}

// podRecords returns the latest first.
func (c *cluster) podRecords(ctx context.Context, selector fields.Set) ([]api.PodEpitaph, error) {
	right := `the role "view" ` + c.where()
	if c.namespace == "" {
		right = "the ClusterRole epitaph-watcher, or name a namespace with -n"
	}
	all, err := records[api.PodEpitaph](ctx, c, c.namespace, "podepitaphs", selector, right)
	slices.SortStableFunc(all, func(a, b api.PodEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	return all, err
}

// nodeRecords returns the latest first, of one node or with an empty name of all.
func (c *cluster) nodeRecords(ctx context.Context, node string) ([]api.NodeEpitaph, error) {
	selector := fields.Set{}
	if node != "" {
		selector["record.nodeName"] = node
	}
	all, err := records[api.NodeEpitaph](ctx, c, "", "nodeepitaphs", selector, "the ClusterRole epitaph-watcher")
	slices.SortStableFunc(all, func(a, b api.NodeEpitaph) int { return b.Record.Time.Compare(a.Record.Time.Time) })
	return all, err
}

// subject is an object that the user has named.
type subject struct {
	kind, name string
	// resource is empty for a kind that the cluster does not serve, which old records may still name.
	resource schema.GroupVersionResource
}

// parseSubject takes NAME or KIND/NAME, with kubectl's plurals and short names.
func (c *cluster) parseSubject(argument string) (subject, error) {
	kind, name, hasKind := strings.Cut(argument, "/")
	if !hasKind {
		kind, name = "", argument
	}
	if name == "" || strings.ContainsAny(name, "/%") || hasKind && kind == "" {
		return subject{}, fmt.Errorf("%q is neither NAME nor KIND/NAME", argument)
	}
	s := subject{kind: kind, name: name}
	if hasKind {
		known := memory.NewMemCacheClient(c.Discovery())
		mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(known), known, nil)
		if resource, err := mapper.ResourceFor(schema.ParseGroupResource(strings.ToLower(kind)).WithVersion("")); err == nil {
			if found, err := mapper.KindFor(resource); err == nil {
				s.kind, s.resource = found.Kind, resource
			}
		}
	}
	return s, nil
}

// owning returns the record's owner or controller that the subject names, or nil.
func (s subject) owning(r *api.PodRecord) *api.Owner {
	for _, owner := range []*api.Owner{r.Owner, r.Controller} {
		if owner != nil && owner.Name == s.name && (s.kind == "" || strings.EqualFold(owner.Kind, s.kind)) {
			return owner
		}
	}
	return nil
}

func ownerName(owner *api.Owner) string {
	if owner == nil {
		return ""
	}
	return owner.Kind + "/" + owner.Name
}
