package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/report"
)

func reportCommand(c *cluster) *cobra.Command {
	var (
		after    since
		faults   words
		selector string
	)
	command := &cobra.Command{
		Use:     "report",
		Short:   "Add up a week's deaths: by cause, workload, day and node, with the hours lost",
		Args:    cobra.NoArgs,
		Example: "  kubectl epitaph report -A --since 3d\n  kubectl epitaph report -o html > report.html",
		RunE: c.run(func(ctx context.Context, p *printer, _ []string) error {
			in := report.Input{Namespace: c.namespace, Since: after.Time, Until: time.Now()}
			in.Counts = func(fault api.Fault) bool { return faults.allows(string(fault)) }
			if in.Since.IsZero() {
				in.Since = in.Until.Add(-7 * 24 * time.Hour)
			}
			if in.Since.After(in.Until) {
				return errors.New("--since is in the future")
			}
			r, err := c.report(ctx, p, in, selector)
			switch {
			case err != nil:
				return err
			case p.structured():
				p.encode(r)
			case p.format == "html":
				return r.WriteHTML(p.out)
			default:
				printReport(p, r)
			}
			return nil
		}),
	}
	addSince(command, &after, "the period's start, by default 1w")
	addFaults(command, &faults)
	addSelector(command, &selector)
	c.addAllNamespaces(command)
	addOutput(command, "wide", "html")
	return command
}

func (c *cluster) report(ctx context.Context, p *printer, in report.Input, selector string) (report.Report, error) {
	var err error
	in.Records, err = c.podRecords(ctx, nil)
	if err != nil {
		return report.Report{}, err
	}
	in.Selector, err = recordSelector(p, in.Records, selector)
	if err != nil {
		return report.Report{}, err
	}
	in.Pods, err = c.placements(ctx, selector)
	if err != nil && !apierrors.IsForbidden(err) {
		return report.Report{}, err
	}
	r := report.Make(in)
	if err != nil {
		r.Nodes = []report.Node{}
		r.Incomplete = append(r.Incomplete, "Nodes are not compared, since that needs the right to list pods.")
	}
	return r, nil
}

func (c *cluster) placements(ctx context.Context, selector string) (all []report.Placement, err error) {
	options := metav1.ListOptions{LabelSelector: selector, FieldSelector: "spec.nodeName!="}
	err = eachItem(ctx, c, "v1", c.namespace, "pods", options, func(pod corev1.Pod) error {
		placement := report.Placement{Namespace: pod.Namespace, Pod: pod.UID, Node: pod.Spec.NodeName}
		if controller := metav1.GetControllerOfNoCopy(&pod); controller != nil {
			placement.Controller = controller.UID
		}
		all = append(all, placement)
		return nil
	})
	return all, err
}
