// Package report sums up the deaths of a period.
package report

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/report"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Command returns "kubectl epitaph report".
func Command(c *kube.Cluster) *cobra.Command {
	var (
		after           history.Since
		faults          history.Words
		selector, label string
	)
	command := &cobra.Command{
		Use:     "report",
		Short:   "Add up a week's deaths: by cause, workload, time, node or label, with the hours lost",
		Args:    cobra.NoArgs,
		Example: "  kubectl epitaph report -A --since 3d --by-label team\n  kubectl epitaph report -o html > report.html",
		RunE: c.Run(func(ctx context.Context, p *output.Printer, _ []string) error {
			in := report.Input{Namespace: c.Namespace, Since: after.Time, Until: time.Now(), Label: label}
			in.Counts = func(fault api.Fault) bool { return faults.Allows(string(fault)) }
			if in.Since.IsZero() {
				in.Since = in.Until.Add(-7 * 24 * time.Hour)
			}
			if in.Since.After(in.Until) {
				return errors.New("--since is in the future")
			}
			r, err := build(ctx, c, p, in, selector)
			switch {
			case err != nil:
				return err
			case p.Structured():
				p.Encode(r)
			case p.Format == "html":
				return r.WriteHTML(p.Out)
			default:
				printReport(p, r)
			}
			return nil
		}),
	}
	history.AddSince(command, &after, "the period's start, by default 1w")
	history.AddFaults(command, &faults)
	history.AddSelector(command, &selector)
	command.Flags().StringVar(&label, "by-label", "", "also group by this pod label, which the records must have kept")
	c.AddAllNamespaces(command)
	output.AddOutput(command, "wide", "html")
	return command
}

func build(ctx context.Context, c *kube.Cluster, p *output.Printer, in report.Input, selector string) (report.Report, error) {
	var err error
	in.Records, err = history.PodRecords(ctx, c, nil)
	if err != nil {
		return report.Report{}, err
	}
	in.Selector, err = history.RecordSelector(p, in.Records, selector)
	if err != nil {
		return report.Report{}, err
	}
	if in.Label != "" {
		if problems := validation.IsQualifiedName(in.Label); len(problems) > 0 {
			return report.Report{}, errors.New("--by-label takes the key of one label, such as team: " + problems[0])
		}
		history.NoteIfNotKept(p, in.Records, in.Label)
	}
	in.Pods, err = placements(ctx, c, selector)
	if err != nil && !apierrors.IsForbidden(err) {
		return report.Report{}, err
	}
	r := report.Make(in)
	r.Cluster = c.Name(ctx)
	if err != nil {
		r.Nodes = []report.Node{}
		r.Incomplete = append(r.Incomplete, "Nodes are not compared, since that needs the right to list pods.")
	}
	return r, addHeadlines(ctx, c, r.Workloads)
}

func addHeadlines(ctx context.Context, c *kube.Cluster, workloads []report.Workload) error {
	var failures []*report.Failure
	for i := range workloads {
		failures = append(failures, &workloads[i].Failure)
		for j := range workloads[i].Others {
			failures = append(failures, &workloads[i].Others[j])
		}
	}
	failures = slices.DeleteFunc(failures, func(f *report.Failure) bool { return f.Latest == nil || f.Fingerprint == "" })
	var withError []api.PodEpitaph
	for _, f := range failures {
		withError = append(withError, *f.Latest)
	}
	words, err := history.ReadLastWords(ctx, c, withError)
	for _, f := range failures {
		f.Headline = words.Headline(f.Latest)
	}
	return err
}

func placements(ctx context.Context, c *kube.Cluster, selector string) (all []report.Placement, err error) {
	options := metav1.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName!="}
	err = kube.EachItem(ctx, c, "v1", c.Namespace, "pods", options, func(pod corev1.Pod) error {
		placement := report.Placement{Namespace: pod.Namespace, Pod: pod.UID, Node: pod.Spec.NodeName}
		if controller := metav1.GetControllerOfNoCopy(&pod); controller != nil {
			placement.Controller = controller.UID
		}
		all = append(all, placement)
		return nil
	})
	return all, err
}
