package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// since is the value of --since. Its zero is the beginning of time.
type since struct{ time.Time }

func (s *since) String() string { return when(!s.IsZero(), s.Format(time.RFC3339)) }
func (s *since) Type() string   { return "time" }

func (s *since) Set(value string) (err error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(value, "d"), 10, 12); err == nil && strings.HasSuffix(value, "d") {
		value = fmt.Sprint(24*days, "h")
	}
	if ago, err := time.ParseDuration(value); err == nil && ago > 0 {
		s.Time = time.Now().Add(-ago)
	} else if s.Time, err = time.Parse(time.RFC3339, value); err != nil {
		return fmt.Errorf("want a time ago, such as 90m or 2d, or a time such as %s", time.Now().UTC().Format(time.RFC3339))
	}
	return nil
}

func addSince(command *cobra.Command, to *since, usage string) {
	command.Flags().Var(to, "since", usage+": 90m, 2d, or a time in RFC 3339")
}

// codes is the value of --code.
type codes []string

func (c *codes) String() string { return strings.Join(*c, ",") }
func (c *codes) Type() string   { return "codes" }

func knownCodes() []string {
	return distinct(api.ReasonCodes(), func(code api.ReasonCode) string { return string(code) })
}

func (c *codes) Set(value string) error {
	known := knownCodes()
	for code := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(known, func(k string) bool { return strings.EqualFold(k, code) })
		if i < 0 {
			return fmt.Errorf("want any of %s", strings.Join(known, ", "))
		}
		*c = append(*c, known[i])
	}
	return nil
}

func addCodes(command *cobra.Command, to *codes) {
	command.Flags().Var(to, "code", "only these reason codes")
	completeFlag(command, "code", choices(knownCodes()...))
}

func listCommand(c *cluster) *cobra.Command {
	var (
		after       since
		wanted      codes
		owner, node string
	)
	command := &cobra.Command{
		Use: "list", Short: "List recent deaths of pods, the latest first", Args: cobra.NoArgs,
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
			c.printDeaths(p, slices.DeleteFunc(all, func(e api.PodEpitaph) bool {
				r := &e.Record
				return r.Time.Time.Before(after.Time) || len(wanted) > 0 && !slices.Contains(wanted, string(r.ReasonCode)) || owner != "" && s.owning(r) == nil
			}))
			return nil
		}),
	}
	addSince(command, &after, "only deaths since")
	addCodes(command, &wanted)
	command.Flags().StringVar(&owner, "owner", "", "only the pods of this NAME or KIND/NAME")
	command.Flags().StringVar(&node, "node", "", "only the pods of this node")
	completeFlag(command, "node", c.completeNodes())
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

func (c *cluster) printDeaths(p *printer, all []api.PodEpitaph) {
	if p.data(listOf(all)) {
		return
	}
	if len(all) == 0 {
		p.note("No deaths found %s.", c.where())
		return
	}
	rows := [][]string{{when(c.namespace == "", "NAMESPACE"), "POD", "CODE", "FAULT", "RETRYABLE", "OWNER", "AGE", "+NODE", "+REASON"}}
	for _, e := range all {
		r := &e.Record
		rows = append(rows, []string{
			e.Namespace, r.PodName, string(r.ReasonCode) + when(r.Restart, "(restart)"), string(r.Fault), string(r.Retryable), ownerName(r.Owner), age(r.Time.Time), r.NodeName, r.Reason,
		})
	}
	p.table(rows)
}
