package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func listCommand(c *cluster) *cobra.Command {
	var (
		after                      since
		codes, faults              words
		owner, node, labels, order string
	)
	command := &cobra.Command{
		Use:     "list",
		Short:   "List recent deaths of pods, the latest first",
		Args:    cobra.NoArgs,
		Example: "  kubectl epitaph list -A --since 2h --code ContainerOOM,PodOOM",
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) (err error) {
			selector := fields.Set{}
			s := subject{}
			if node != "" {
				selector["record.nodeName"] = node
			}
			if owner != "" {
				s, err = c.parseSubject(owner)
				if err != nil {
					return fmt.Errorf("--owner: %w", err)
				}
			}
			all, err := c.podRecords(ctx, selector)
			if err != nil {
				return err
			}
			all, err = withLabels(p, all, labels)
			if err != nil {
				return err
			}
			matching := slices.DeleteFunc(all, func(e api.PodEpitaph) bool {
				r := &e.Record
				matches := func(death *api.PodRecord) bool {
					return !death.Time.Time.Before(after.Time) && codes.allows(string(death.ReasonCode)) && faults.allows(string(death.Fault))
				}
				otherOwner := owner != "" && s.owning(r) == nil
				return otherOwner || !matches(r) && !matches(r.Latest())
			})
			if err := sortBy(matching, order); err != nil {
				return err
			}
			c.printDeaths(p, matching)
			return nil
		}),
	}
	addSince(command, &after, "only deaths since")
	addCodes(command, &codes)
	addFaults(command, &faults)
	addSelector(command, &labels)
	addSortBy(command, &order, ".record.nodeName")
	command.Flags().StringVar(&owner, "owner", "", "only the pods of this NAME or KIND/NAME")
	command.Flags().StringVar(&node, "node", "", "only the pods of this node")
	completeFlag(command, "node", c.completeNodes())
	c.addAllNamespaces(command)
	addOutput(command, "wide", "name")
	return command
}

func (c *cluster) printDeaths(p *printer, all []api.PodEpitaph) {
	if p.structured() {
		p.encode(listOf(all))
		return
	}
	if p.format == "name" {
		printNames(p, all)
		return
	}
	if len(all) == 0 {
		p.note("No deaths found %s.", c.inNamespace())
		return
	}
	rows := [][]string{{onlyIf(c.namespace == "", "NAMESPACE"), "POD", "CODE", "FAULT", "RETRYABLE", "OWNER", "AGE", "+NODE", "+REASON"}}
	for _, e := range all {
		r := &e.Record
		code := string(r.ReasonCode) + onlyIf(r.Restart, "(restart)")
		if r.End != nil {
			code += "," + string(r.End.ReasonCode)
		}
		rows = append(rows, []string{
			e.Namespace, r.PodName, code, string(r.Fault), string(r.Retryable), ownerName(r.Owner), age(r.Time.Time), r.NodeName, r.Reason,
		})
	}
	p.table(rows)
}

// printNames leaves out a verdict that has no stored record.
func printNames(p *printer, all []api.PodEpitaph) {
	for _, e := range all {
		if e.Name != "" {
			p.line("podepitaph.epitaph.dev/%s", e.Name)
		}
	}
}
