package kube

import (
	"context"
	"fmt"
	"slices"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/output"
)

// RequireInstalled keeps a command that is aimed at the wrong namespace from seeming to work.
func (c *Cluster) RequireInstalled(ctx context.Context) error {
	_, err := c.AppsV1().Deployments(c.EpitaphNamespace).Get(ctx, c.Names.Of(wire.Service), metav1.GetOptions{})
	return c.WithInstallHint(err)
}

// AgentPods returns the agent's pod on each node, or the newest where there are several.
func (c *Cluster) AgentPods(ctx context.Context) (map[string]*corev1.Pod, error) {
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=agent"}
	pods, err := ListAll[corev1.Pod](ctx, c, "v1", c.EpitaphNamespace, "pods", options)
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	byNode := map[string]*corev1.Pod{}
	for i := range pods {
		byNode[pods[i].Spec.NodeName] = &pods[i]
	}
	return byNode, c.WithInstallHint(err)
}

// RunInstalled is run for a command that uses Epitaph's own objects, whose names may have a prefix.
func (c *Cluster) RunInstalled(do func(ctx context.Context, p *output.Printer, args []string) error) func(*cobra.Command, []string) error {
	return c.Run(func(ctx context.Context, p *output.Printer, args []string) error {
		options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=aggregator"}
		found, err := c.AppsV1().Deployments(c.EpitaphNamespace).List(ctx, options)
		if err == nil && len(found.Items) > 0 { // after an error, the command's own requests tell more
			c.Names, _ = wire.NamesOf(found.Items[0].Name)
		}
		return do(ctx, p, args)
	})
}

// WithInstallHint adds advice to an error from Epitaph's own namespace: how to install it, or which Role is needed.
func (c *Cluster) WithInstallHint(err error) error {
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf(
			"%w\nEpitaph is not installed in the namespace %s: pass --epitaph-namespace, or %s", err, c.EpitaphNamespace, HowToInstall)
	}
	return WithPermissionHint("the Role "+c.Names.Of("epitaph-operator")+" in the namespace "+c.EpitaphNamespace, err)
}
