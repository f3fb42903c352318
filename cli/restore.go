package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/apiretry"
)

func restoreCommand(c *cluster) *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:               "restore NODE",
		Short:             "Put back the labels and taints that a node lost when its Node was deleted",
		Args:              oneArgument("the node's name"),
		Long:              "Adds what the latest record of a deleted Node has and the present Node lacks. It changes and removes nothing.",
		ValidArgsFunction: c.completeNodes(),
		RunE: c.run(func(ctx context.Context, p *printer, args []string) error {
			return apiretry.OnConflict(func() error { return restore(ctx, c, args[0], dryRun, p) })
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be put back")
	return command
}

func restore(ctx context.Context, c *cluster, name string, dryRun bool, p *printer) error {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no Node named %s; a kubelet registers when it starts", name)
	}
	if err != nil {
		return err
	}
	records, err := c.nodeRecords(ctx, name)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(records, func(e api.NodeEpitaph) bool { return e.Record.NodeUID != node.UID })
	if i < 0 {
		return fmt.Errorf("no NodeEpitaph tells of an earlier Node named %s", node.Name)
	}
	labels, taints := records[i].Record.Missing(node)
	if len(labels)+len(taints) == 0 {
		p.line("%s lacks nothing that the record %s has", name, records[i].Name)
		return nil
	}
	for key, value := range labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	node.Spec.Taints = append(node.Spec.Taints, taints...)
	verb := "would restore"
	if !dryRun {
		if _, err := c.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return withPermissionHint("the right to update Nodes", err)
		}
		verb = "restored"
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		p.line("%s the label %s=%s", verb, key, labels[key])
	}
	for _, taint := range taints {
		p.line("%s the taint %s", verb, taint.ToString())
	}
	return nil
}
