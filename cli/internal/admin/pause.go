// Package admin has the commands that change an installation or its nodes.
package admin

import (
	"context"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// PauseCommand returns "kubectl epitaph pause".
func PauseCommand(c *kube.Cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop every deletion, taint and eviction; verdicts go on",
		Args:  cobra.NoArgs,
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, _ []string) error {
			if err := c.RequireInstalled(ctx); err != nil {
				return err
			}
			marker := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: api.PauseConfigMap}}
			_, err := c.CoreV1().ConfigMaps(c.EpitaphNamespace).Create(ctx, marker, metav1.CreateOptions{})
			if err != nil && !apierrors.IsAlreadyExists(err) {
				return c.WithInstallHint(err)
			}
			p.Line("Epitaph is paused. It still gives verdicts, and acts on no node and no pod until: kubectl epitaph resume")
			return nil
		}),
	}
}

// ResumeCommand returns "kubectl epitaph resume".
func ResumeCommand(c *kube.Cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Args:  cobra.NoArgs,
		RunE: c.RunInstalled(func(ctx context.Context, p *output.Printer, _ []string) error {
			if err := c.RequireInstalled(ctx); err != nil {
				return err
			}
			err := c.CoreV1().ConfigMaps(c.EpitaphNamespace).Delete(ctx, api.PauseConfigMap, metav1.DeleteOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return c.WithInstallHint(err)
			}
			p.Line("Epitaph acts again. A panic that came during the pause is not taken up.")
			return nil
		}),
	}
}
