// Package audit finds what in a namespace's workloads invites a death.
package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Command returns "kubectl epitaph audit".
func Command(c *kube.Cluster) *cobra.Command {
	var withExitCode bool
	wanted := history.WordsOf(checkEmptyDir, checkRequest, checkLimitRange, checkNodeDeath)
	command := &cobra.Command{
		Use:   "audit",
		Short: "Find what lets one pod fill a node, or one node fail a Job, and say how to fix it",
		Args:  cobra.NoArgs,
		Long:  "Sizes come from the peaks in the records and, for those who may ask the aggregator, from the agents. It changes nothing.",
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, _ []string) error {
			inv, err := takeInventory(ctx, c)
			if err != nil {
				return kube.WithPermissionHint(`the role "view" `+c.InNamespace(), err)
			}
			if err := addPeaks(ctx, c, inv); err != nil {
				reason, _, _ := strings.Cut(err.Error(), "\n")
				p.Note("Not every peak could be read, so some sizes are only a start: %s", reason)
			}
			risks := slices.DeleteFunc(inv.risks(), func(r risk) bool { return !wanted.Allows(r.Check) })
			printRisks(p, risks, c.InNamespace())
			if withExitCode && len(risks) > 0 {
				return cmdline.ExitCode(2)
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&withExitCode, "exit-code", false, "exit with 2 if it finds a risk")
	wanted.AddFlag(command, "check", "only these checks")
	c.AddAddress(command)
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide")
	return command
}

func printRisks(p *output.Printer, risks []risk, where string) {
	if p.Structured() {
		p.Encode(output.ListOf(risks))
		return
	}
	for _, r := range risks {
		object := output.OnlyIf(r.Kind != "Namespace", " "+r.Kind+"/"+r.Name)
		p.Line("%s%s: %s", r.Namespace, object, r.Problem)
		p.Line("  Fix: %s", r.Fix)
		if r.Command != "" {
			p.Line("       %s", r.Command)
		}
	}
	p.Note("Found %s %s.", output.Plural(len(risks), "risk"), where)
}
