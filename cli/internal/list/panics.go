package list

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

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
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
	for _, group := range output.GroupBy(all, key) {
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
			Nodes:            output.Distinct(group, func(e api.NodeEpitaph) string { return e.Record.NodeName }),
			Suspects:         output.Distinct(suspects, history.SuspectName),
			PossibleSuspects: output.Distinct(possible, history.SuspectName),
			Records:          output.Distinct(group, func(e api.NodeEpitaph) string { return e.Name }),
		})
	}
	return groups
}

// PanicsCommand returns "kubectl epitaph panics".
func PanicsCommand(c *kube.Cluster) *cobra.Command {
	var after history.Since
	var order string
	command := &cobra.Command{
		Use:   "panics",
		Short: "Group the deaths of nodes by signature and kernel release, and rank the faults that they survived",
		Args:  cobra.NoArgs,
		RunE: c.Run(func(ctx context.Context, p *output.Printer, _ []string) error {
			all, err := history.NodeRecords(ctx, c, "")
			if err != nil {
				return err
			}
			shown := slices.DeleteFunc(all, func(e api.NodeEpitaph) bool {
				return e.Record.Withdrawn() || e.Record.Time.Time.Before(after.Time)
			})
			groups := groupNodeDeaths(shown)
			if err := output.SortBy(groups, order); err != nil {
				return err
			}
			survived, err := survivedFaults(ctx, c, after.Time)
			if apierrors.IsForbidden(err) {
				p.Note("Faults that kernels survived are left out. They need the right to list Events in the namespace default.")
			} else if err != nil {
				return err
			}
			if p.Structured() {
				p.Encode(struct {
					output.Items[nodeDeaths]
					Survived []survivedFault `json:"survived,omitempty"`
				}{output.ListOf(groups), survived})
				return nil
			}
			defer printSurvived(p, survived)
			if len(groups) == 0 {
				p.Note("No deaths of nodes found.")
				return nil
			}
			rows := [][]string{{"SIGNATURE", "KERNEL", "CODE", "DEATHS", "LATEST", "NODES", "WHAT", "+SUSPECTS", "+RECORD"}}
			for _, g := range groups {
				what := text.Clean(cmp.Or(g.Message, g.Function), 60)
				rows = append(rows, []string{
					g.Signature, g.KernelRelease, string(g.ReasonCode), fmt.Sprint(g.Deaths), output.Age(g.Latest),
					output.JoinFirst(g.Nodes, 3), what, output.JoinFirst(g.Suspects, 3), g.Records[0],
				})
			}
			p.Table(rows)
			return nil
		}),
	}
	history.AddSince(command, &after, "only deaths since")
	output.AddSortBy(command, &order, ".latest")
	output.AddOutput(command, "wide")
	return command
}
