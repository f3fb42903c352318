package history

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/restmapper"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
)

// Subject is an object that the user has named.
type Subject struct {
	Kind, Name string
	// Resource is empty for a kind that the cluster does not serve, which old records may still name.
	Resource schema.GroupVersionResource
}

// ParseSubject takes NAME or KIND/NAME, with kubectl's plurals and short names.
func ParseSubject(c *kube.Cluster, argument string) (Subject, error) {
	kind, name, hasKind := strings.Cut(argument, "/")
	if !hasKind {
		kind, name = "", argument
	}
	if name == "" || strings.ContainsAny(name, "/%") || hasKind && kind == "" {
		return Subject{}, fmt.Errorf("%q is neither NAME nor KIND/NAME", argument)
	}
	s := Subject{Kind: kind, Name: name}
	if !hasKind {
		return s, nil
	}
	known := memory.NewMemCacheClient(c.Discovery())
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(known), known, nil)
	partial := schema.ParseGroupResource(strings.ToLower(kind)).WithVersion("")
	if resource, err := mapper.ResourceFor(partial); err == nil {
		if found, err := mapper.KindFor(resource); err == nil {
			s.Kind, s.Resource = found.Kind, resource
		}
	}
	return s, nil
}

// Owning returns the record's owner or controller that the subject names, or nil.
func (s Subject) Owning(r *api.PodRecord) *api.Owner {
	for _, owner := range []*api.Owner{r.Owner, r.Controller} {
		if owner != nil && owner.Name == s.Name && (s.Kind == "" || strings.EqualFold(owner.Kind, s.Kind)) {
			return owner
		}
	}
	return nil
}

// OwnerName is KIND/NAME, or nothing for nil.
func OwnerName(owner *api.Owner) string {
	if owner == nil {
		return ""
	}
	return owner.Kind + "/" + owner.Name
}
