// Package why explains the death of a pod, an owner's pods or a node.
package why

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// The statuses of why --exit-code. 0 is for retryable, and 1 for an error.
const exitNotRetryable, exitUnknown, exitNoDeath cmdline.ExitCode = 2, 3, 4

// Command returns "kubectl epitaph why".
func Command(c *kube.Cluster) *cobra.Command {
	var (
		selector     string
		withExitCode bool
		since        history.Since
		wait         time.Duration
	)
	command := &cobra.Command{
		Use:     "why POD | KIND/NAME | -l SELECTOR",
		Short:   "Say why a pod, an owner's pods or a node died, and what to change",
		Example: "  kubectl epitaph why export-7x\n  kubectl epitaph why job/export --exit-code\n  kubectl epitaph why node/worker-3",
		ValidArgsFunction: c.Completions(func(ctx context.Context) (names []string, err error) {
			all, err := history.PodRecords(ctx, c, nil)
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
				return errors.New("why takes a pod's name, KIND/NAME or -l SELECTOR; a time to wait is written --wait=10m")
			}
			return nil
		},
		RunE: c.Run(func(ctx context.Context, p *output.Printer, args []string) error {
			ex, err := answer(ctx, c, question{selector: selector, since: since.Time}, args, wait)
			if err != nil {
				return err
			}
			if err := addLastWords(ctx, c, &ex); err != nil {
				return err
			}
			if !p.Structured() {
				addPeers(ctx, c, &ex)
			}
			ex.print(p)
			if withExitCode && ex.exitCode() != 0 {
				return ex.exitCode()
			}
			return nil
		}),
	}
	command.Flags().StringVarP(&selector, "selector", "l", "", "a selector on the pods' labels")
	command.Flags().BoolVar(&withExitCode, "exit-code", false,
		"exit with 0 if every death is retryable, 2 if one is not, 3 if that is unknown, and 4 if nothing died or the owner succeeded")
	command.Flags().DurationVar(&wait, "wait", 0, "first wait for the pod or the owner to end, or else for a death; for at most a week, or as in --wait=10m")
	command.Flags().Lookup("wait").NoOptDefVal = "168h"
	history.AddSince(command, &since, "leave out the deaths before this")
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide", "name")
	return command
}

func answer(ctx context.Context, c *kube.Cluster, q question, args []string, wait time.Duration) (ex explanation, err error) {
	if len(args) > 0 {
		if q.subject, err = history.ParseSubject(c, args[0]); err != nil {
			return ex, err
		}
	}
	if wait > 0 {
		return await(ctx, c, q, wait)
	}
	return explain(ctx, c, q)
}

// exitCode is the status for --exit-code. If any pod has ended, it is about those pods, and ignores restarts.
func (ex explanation) exitCode() cmdline.ExitCode {
	if ex.outcome.is(succeeded) {
		return exitNoDeath
	}
	deaths := ex.pods
	if ex.outcome != nil && ex.outcome.LastSuccess != nil {
		deaths = slices.DeleteFunc(slices.Clone(deaths), func(e api.PodEpitaph) bool { return !e.Record.Time.After(ex.outcome.LastSuccess.Time) })
	}
	ends := slices.DeleteFunc(slices.Clone(deaths), func(e api.PodEpitaph) bool { return e.Record.Latest().Restart })
	if len(ends) == 0 {
		ends = deaths
	}
	var retryable []api.Retryable
	for _, e := range ends {
		planned := e.Record.ReasonCode == api.PlannedRestart && e.Record.Restart
		if e.Record.ReasonCode != api.Completed && !planned {
			retryable = append(retryable, e.Record.Latest().Retryable)
		}
	}
	nodeDied := slices.ContainsFunc(ex.nodes, func(e api.NodeEpitaph) bool { return !e.Record.Withdrawn() })
	switch {
	case slices.Contains(retryable, api.RetryableFalse):
		return exitNotRetryable
	case slices.Contains(retryable, api.RetryableUnknown), ex.unjudged, ex.trimmed && len(retryable) == 0:
		return exitUnknown
	case ex.outcome.is(failed) && len(retryable) == 0:
		return exitUnknown
	case ex.outcome.is(gone) && len(ends) > 0 && ends[0].Record.IgnoredByJob: // it went on after that, and may have succeeded
		return exitUnknown
	case len(retryable) == 0 && !nodeDied:
		return exitNoDeath
	}
	return 0
}
