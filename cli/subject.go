package main

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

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
	if !hasKind {
		return s, nil
	}
	known := memory.NewMemCacheClient(c.Discovery())
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(known), known, nil)
	partial := schema.ParseGroupResource(strings.ToLower(kind)).WithVersion("")
	if resource, err := mapper.ResourceFor(partial); err == nil {
		if found, err := mapper.KindFor(resource); err == nil {
			s.kind, s.resource = found.Kind, resource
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
