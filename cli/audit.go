package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
)

func auditCommand(c *cluster) *cobra.Command {
	command := &cobra.Command{
		Use:   "audit",
		Short: "Find what lets one pod fill a node, or one node fail a Job, and say how to fix it",
		Args:  cobra.NoArgs,
		Long:  "Sizes come from the peaks in the records and, for those who may ask the aggregator, from the agents. It changes nothing.",
		RunE: c.runInstalled(func(ctx context.Context, p *printer, _ []string) error {
			inv, err := c.takeInventory(ctx)
			if err != nil {
				return withPermissionHint(`the role "view" `+c.inNamespace(), err)
			}
			if err := c.addPeaks(ctx, inv); err != nil {
				reason, _, _ := strings.Cut(err.Error(), "\n")
				p.note("Not every peak could be read, so some sizes are only a start: %s", reason)
			}
			printRisks(p, inv.risks(), c.inNamespace())
			return nil
		}),
	}
	c.addAddress(command)
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

func printRisks(p *printer, risks []risk, where string) {
	if p.structured() {
		p.encode(listOf(risks))
		return
	}
	for _, r := range risks {
		object := onlyIf(r.Kind != "Namespace", " "+r.Kind+"/"+r.Name)
		p.line("%s%s: %s", r.Namespace, object, r.Problem)
		p.line("  Fix: %s", r.Fix)
		if r.Command != "" {
			p.line("       %s", r.Command)
		}
	}
	p.note("Found %s %s.", plural(len(risks), "risk"), where)
}
