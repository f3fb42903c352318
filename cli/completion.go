package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl

	"epitaph.dev/epitaph/internal/text"
)

// completions completes from a list in the cluster. It offers nothing if the cluster cannot be reached.
func (c *cluster) completions(list func(context.Context) ([]string, error)) cobra.CompletionFunc {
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

func (c *cluster) completeNodes() cobra.CompletionFunc {
	return c.completions(func(ctx context.Context) ([]string, error) { return c.objectNames(ctx, "nodes") })
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, complete)) // it fails only for a flag that does not exist
}

func choices(all ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(all, cobra.ShellCompDirectiveNoFileComp)
}
