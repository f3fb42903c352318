package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

// nodeDeaths are those with one signature on one kernel.
type nodeDeaths struct {
	Signature        string         `json:"signature"`
	KernelRelease    string         `json:"kernelRelease"`
	ReasonCode       api.ReasonCode `json:"reasonCode"`
	Deaths           int            `json:"deaths"`
	Latest           time.Time      `json:"latest"`
	Function         string         `json:"function,omitempty"`
	Message          string         `json:"message,omitempty"`
	Nodes            []string       `json:"nodes"`
	Suspects         []string       `json:"suspects,omitempty"`
	PossibleSuspects []string       `json:"possibleSuspects,omitempty"`
	Records          []string       `json:"records"`
}

func groupNodeDeaths(all []api.NodeEpitaph) (groups []nodeDeaths) {
	key := func(e api.NodeEpitaph) [3]string {
		return [3]string{e.Record.Signature, e.Record.KernelRelease, string(e.Record.ReasonCode)}
	}
	for _, group := range groupBy(all, key) {
		var suspects, possible []api.Suspect
		for _, e := range group {
			suspects = append(suspects, e.Record.Suspects...)
			possible = append(possible, e.Record.PossibleSuspects...)
		}
		r := &group[0].Record
		groups = append(groups, nodeDeaths{
			Signature:        r.Signature,
			KernelRelease:    r.KernelRelease,
			ReasonCode:       r.ReasonCode,
			Deaths:           len(group),
			Latest:           r.Time.Time,
			Function:         r.Function,
			Message:          r.Message,
			Nodes:            distinct(group, func(e api.NodeEpitaph) string { return e.Record.NodeName }),
			Suspects:         distinct(suspects, suspectName),
			PossibleSuspects: distinct(possible, suspectName),
			Records:          distinct(group, func(e api.NodeEpitaph) string { return e.Name }),
		})
	}
	return groups
}

func panicsCommand(c *cluster) *cobra.Command {
	var after since
	var order string
	command := &cobra.Command{
		Use:   "panics",
		Short: "Group the deaths of nodes by signature and kernel release, and rank the faults that they survived",
		Args:  cobra.NoArgs,
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) error {
			all, err := c.nodeRecords(ctx, "")
			if err != nil {
				return err
			}
			shown := slices.DeleteFunc(all, func(e api.NodeEpitaph) bool {
				return e.Record.Withdrawn() || e.Record.Time.Time.Before(after.Time)
			})
			groups := groupNodeDeaths(shown)
			if err := sortBy(groups, order); err != nil {
				return err
			}
			survived, err := c.survivedFaults(ctx, after.Time)
			if apierrors.IsForbidden(err) {
				p.note("Faults that kernels survived are left out. They need the right to list Events in the namespace default.")
			} else if err != nil {
				return err
			}
			if p.structured() {
				p.encode(struct {
					items[nodeDeaths]
					Survived []survivedFault `json:"survived,omitempty"`
				}{listOf(groups), survived})
				return nil
			}
			defer printSurvived(p, survived)
			if len(groups) == 0 {
				p.note("No deaths of nodes found.")
				return nil
			}
			rows := [][]string{{"SIGNATURE", "KERNEL", "CODE", "DEATHS", "LATEST", "NODES", "WHAT", "+SUSPECTS", "+RECORD"}}
			for _, g := range groups {
				what := text.Clean(cmp.Or(g.Message, g.Function), 60)
				rows = append(rows, []string{
					g.Signature, g.KernelRelease, string(g.ReasonCode), fmt.Sprint(g.Deaths), age(g.Latest),
					joinFirst(g.Nodes, 3), what, joinFirst(g.Suspects, 3), g.Records[0],
				})
			}
			p.table(rows)
			return nil
		}),
	}
	addSince(command, &after, "only deaths since")
	addSortBy(command, &order, ".latest")
	addOutput(command, "wide")
	return command
}
