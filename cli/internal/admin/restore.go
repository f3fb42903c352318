package admin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/apiretry"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// RestoreCommand returns "kubectl epitaph restore".
func RestoreCommand(c *kube.Cluster) *cobra.Command {
	var dryRun bool
	command := &cobra.Command{
		Use:               "restore NODE",
		Short:             "Put back the labels and taints that a node lost when its Node was deleted",
		Args:              cmdline.OneArgument("the node's name"),
		Long:              "Adds what the latest record of a deleted Node has and the present Node lacks. It changes and removes nothing.",
		ValidArgsFunction: c.CompleteNodes(),
		RunE: c.Run(func(ctx context.Context, p *output.Printer, args []string) error {
			return apiretry.OnConflict(func() error { return restore(ctx, c, args[0], dryRun, p) })
		}),
	}
	command.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be put back")
	return command
}

func restore(ctx context.Context, c *kube.Cluster, name string, dryRun bool, p *output.Printer) error {
	node, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no Node named %s; a kubelet registers when it starts", name)
	}
	if err != nil {
		return err
	}
	records, err := history.NodeRecords(ctx, c, name)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(records, func(e api.NodeEpitaph) bool { return e.Record.NodeUID != node.UID })
	if i < 0 {
		return fmt.Errorf("no NodeEpitaph tells of an earlier Node named %s", node.Name)
	}
	labels, taints := records[i].Record.Missing(node)
	if len(labels)+len(taints) == 0 {
		p.Line("%s lacks nothing that the record %s has", name, records[i].Name)
		return nil
	}
	verb := "would restore"
	if !dryRun {
		patch := restorePatch(node, labels, taints)
		if _, err := c.CoreV1().Nodes().Patch(ctx, name, types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
			return kube.WithPermissionHint("the right to patch Nodes", err)
		}
		verb = "restored"
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		p.Line("%s the label %s=%s", verb, key, labels[key])
	}
	for _, taint := range taints {
		p.Line("%s the taint %s", verb, taint.ToString())
	}
	return nil
}

func restorePatch(node *corev1.Node, labels map[string]string, taints []corev1.Taint) []byte {
	patch := newNodePatch(node)
	if len(node.Labels) == 0 {
		patch.add("/metadata/labels", []byte("{}"))
	}
	for key, value := range labels {
		patch.add("/metadata/labels/"+strings.ReplaceAll(key, "/", "~1"), encode(value))
	}
	if len(node.Spec.Taints) == 0 {
		patch.add("/spec/taints", []byte("[]"))
	}
	for _, taint := range taints {
		patch.add("/spec/taints/-", encode(taint))
	}
	return encode(patch)
}
