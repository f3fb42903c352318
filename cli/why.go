package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// The statuses of why --exit-code. 0 is for retryable, and 1 for an error.
const exitNotRetryable, exitUnknown, exitNoDeath exitCode = 2, 3, 4

func whyCommand(c *cluster) *cobra.Command {
	var selector string
	var withExitCode bool
	command := &cobra.Command{
		Use: "why POD | KIND/NAME | -l SELECTOR", Short: "Say why a pod, an owner's pods or a node died, and what to change",
		Example: "  kubectl epitaph why export-7x\n  kubectl epitaph why job/export --exit-code\n  kubectl epitaph why node/worker-3",
		ValidArgsFunction: c.completions(func(ctx context.Context) (names []string, err error) {
			all, err := c.podRecords(ctx, nil)
			for _, e := range all {
				names = append(names, e.Record.PodName)
				if e.Record.Owner != nil {
					names = append(names, strings.ToLower(e.Record.Owner.Kind)+"/"+e.Record.Owner.Name)
				}
			}
			return names, err
		}),
		Args: func(_ *cobra.Command, args []string) error {
			if selector == "" && len(args) != 1 || selector != "" && len(args) != 0 {
				return errors.New("why takes a pod's name, KIND/NAME or -l SELECTOR")
			}
			return nil
		},
		RunE: c.run(func(ctx context.Context, p *printer, args []string) error {
			a, err := c.ask(ctx, args, selector)
			if err != nil {
				return err
			}
			a.print(p)
			if withExitCode && a.exitCode() != 0 {
				return a.exitCode()
			}
			return nil
		}),
	}
	command.Flags().StringVarP(&selector, "selector", "l", "", "a selector on the pods' labels")
	command.Flags().BoolVar(&withExitCode, "exit-code", false, "exit with 0 if every death is retryable, 2 if one is not, 3 if that is unknown, and 4 if nothing died")
	c.addAllNamespaces(command)
	addOutput(command, "wide")
	return command
}

// exitCode passes over the restarts of pods that lived on, unless there is nothing else.
func (a answer) exitCode() exitCode {
	ends := slices.DeleteFunc(slices.Clone(a.pods), func(e api.PodEpitaph) bool { return e.Record.Restart })
	if len(ends) == 0 {
		ends = a.pods
	}
	ends = slices.DeleteFunc(slices.Clone(ends), func(e api.PodEpitaph) bool { return e.Record.ReasonCode == api.Completed })
	answers := distinct(ends, func(e api.PodEpitaph) string { return string(e.Record.Retryable) })
	switch {
	case slices.Contains(answers, string(api.RetryableFalse)):
		return exitNotRetryable
	case slices.Contains(answers, string(api.RetryableUnknown)):
		return exitUnknown
	case len(answers) == 0 && !slices.ContainsFunc(a.nodes, func(e api.NodeEpitaph) bool { return !e.Record.Withdrawn() }):
		return exitNoDeath
	}
	return 0
}
