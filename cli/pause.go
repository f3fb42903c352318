package main

import (
	"context"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// requireInstalled keeps a command that is aimed at the wrong namespace from seeming to work.
func (c *cluster) requireInstalled(ctx context.Context) error {
	_, err := c.AppsV1().Deployments(c.epitaphNamespace).Get(ctx, c.names.Of(wire.Service), metav1.GetOptions{})
	return c.withInstallHint(err)
}

func pauseCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "pause",
		Short: "Stop every deletion, taint and eviction; verdicts go on",
		Args:  cobra.NoArgs,
		RunE: c.runInstalled(func(ctx context.Context, p *printer, _ []string) error {
			if err := c.requireInstalled(ctx); err != nil {
				return err
			}
			marker := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: api.PauseConfigMap}}
			_, err := c.CoreV1().ConfigMaps(c.epitaphNamespace).Create(ctx, marker, metav1.CreateOptions{})
			if err != nil && !apierrors.IsAlreadyExists(err) {
				return c.withInstallHint(err)
			}
			p.line("Epitaph is paused. It still gives verdicts, and acts on no node and no pod until: kubectl epitaph resume")
			return nil
		}),
	}
}

func resumeCommand(c *cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "resume",
		Short: "End a pause",
		Args:  cobra.NoArgs,
		RunE: c.runInstalled(func(ctx context.Context, p *printer, _ []string) error {
			if err := c.requireInstalled(ctx); err != nil {
				return err
			}
			err := c.CoreV1().ConfigMaps(c.epitaphNamespace).Delete(ctx, api.PauseConfigMap, metav1.DeleteOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return c.withInstallHint(err)
			}
			p.line("Epitaph acts again. A panic that came during the pause is not taken up.")
			return nil
		}),
	}
}
