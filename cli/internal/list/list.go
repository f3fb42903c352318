// Package list lists the deaths of pods and of nodes.
package list

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Command returns "kubectl epitaph list".
func Command(c *kube.Cluster) *cobra.Command {
	var (
		after                      history.Since
		codes, faults              history.Words
		owner, node, labels, order string
	)
	command := &cobra.Command{
		Use:     "list",
		Short:   "List recent deaths of pods, the latest first",
		Args:    cobra.NoArgs,
		Example: "  kubectl epitaph list -A --since 2h --code ContainerOOM,PodOOM",
		RunE: c.Run(func(ctx context.Context, p *output.Printer, _ []string) (err error) {
			selector := fields.Set{}
			s := history.Subject{}
			if node != "" {
				selector["record.nodeName"] = node
			}
			if owner != "" {
				s, err = history.ParseSubject(c, owner)
				if err != nil {
					return fmt.Errorf("--owner: %w", err)
				}
			}
			all, err := history.PodRecords(ctx, c, selector)
			if err != nil {
				return err
			}
			all, err = history.WithLabels(p, all, labels)
			if err != nil {
				return err
			}
			matching := slices.DeleteFunc(all, func(e api.PodEpitaph) bool {
				r := &e.Record
				matches := func(death *api.PodRecord) bool {
					return !death.Time.Time.Before(after.Time) && codes.Allows(string(death.ReasonCode)) && faults.Allows(string(death.Fault))
				}
				otherOwner := owner != "" && s.Owning(r) == nil
				return otherOwner || !matches(r) && !matches(r.Latest())
			})
			if err := output.SortBy(matching, order); err != nil {
				return err
			}
			var words history.LastWords
			if p.Format == "" || p.Wide() {
				hasNoError := func(e api.PodEpitaph) bool { return e.Record.Fingerprint() == "" }
				words, err = history.ReadLastWords(ctx, c, slices.DeleteFunc(slices.Clone(matching), hasNoError))
			}
			printDeaths(c, p, matching, words)
			return err
		}),
	}
	history.AddSince(command, &after, "only deaths since")
	history.AddCodes(command, &codes)
	history.AddFaults(command, &faults)
	history.AddSelector(command, &labels)
	output.AddSortBy(command, &order, ".record.nodeName")
	command.Flags().StringVar(&owner, "owner", "", "only the pods of this NAME or KIND/NAME")
	command.Flags().StringVar(&node, "node", "", "only the pods of this node")
	cmdline.CompleteFlag(command, "node", c.CompleteNodes())
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide", "name")
	return command
}

func printDeaths(c *kube.Cluster, p *output.Printer, all []api.PodEpitaph, words history.LastWords) {
	if p.Structured() {
		p.Encode(output.ListOf(all))
		return
	}
	if p.Format == "name" {
		history.PrintNames(p, all)
		return
	}
	if len(all) == 0 {
		p.Note("No deaths found %s.", c.InNamespace())
		return
	}
	anyError := slices.ContainsFunc(all, func(e api.PodEpitaph) bool { return errorOf(&e, words) != "" })
	rows := [][]string{{
		output.OnlyIf(c.Namespace == "", "NAMESPACE"), "POD", "CODE", "FAULT", "RETRYABLE", "OWNER", "AGE", "+NODE", output.OnlyIf(anyError, "ERROR"), "+REASON",
	}}
	for _, e := range all {
		r := &e.Record
		code := string(r.ReasonCode) + output.OnlyIf(r.Restart, "(restart)")
		if r.End != nil {
			code += "," + string(r.End.ReasonCode)
		}
		rows = append(rows, []string{
			e.Namespace, r.PodName, code, string(r.Fault), string(r.Retryable), history.OwnerName(r.Owner), output.Age(r.Time.Time), r.NodeName,
			errorOf(&e, words), r.Reason,
		})
	}
	p.Table(rows)
}

// errorOf is the beginning of a death's headline or, for whoever may not read that, its class.
func errorOf(e *api.PodEpitaph, words history.LastWords) string {
	const width = 80
	if e.Record.Facts == nil || e.Record.Facts.Error == nil {
		return ""
	}
	return cmp.Or(text.Clean(words.Headline(e), width), e.Record.Facts.Error.Class)
}
