package kube

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl

	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/output"
)

// Completions completes from a list in the cluster. It offers nothing if the cluster cannot be reached.
func (c *Cluster) Completions(list func(context.Context) ([]string, error)) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		err := c.connect()
		if err == nil {
			names, _ = list(command.Context())
		}
		for i := range names {
			names[i] = text.Escape(names[i])
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// CompleteNodes completes the Nodes' names.
func (c *Cluster) CompleteNodes() cobra.CompletionFunc {
	return c.Completions(func(ctx context.Context) ([]string, error) { return c.objectNames(ctx, "nodes") })
}

func (c *Cluster) objectNames(ctx context.Context, resource string) ([]string, error) {
	all, err := ListAll[metav1.PartialObjectMetadata](ctx, c, "v1", "", resource, metav1.ListOptions{})
	return output.Distinct(all, func(o metav1.PartialObjectMetadata) string { return o.Name }), err
}
