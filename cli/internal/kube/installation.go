package kube

import (
	"context"
	"fmt"
	"slices"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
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
		if found := c.findAggregator(ctx); found != nil { // otherwise the command's own requests tell more
			c.Names, _ = wire.NamesOf(found.Name)
		}
		return do(ctx, p, args)
	})
}

// findAggregator returns nil where there is none, or the user may not look.
func (c *Cluster) findAggregator(ctx context.Context) *appsv1.Deployment {
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=aggregator"}
	found, err := c.AppsV1().Deployments(c.EpitaphNamespace).List(ctx, options)
	if err != nil || len(found.Items) == 0 {
		return nil
	}
	return &found.Items[0]
}

// FlagOf reads the aggregator's arguments, of which the last counts. It is empty for a flag that is not set.
func FlagOf(aggregator *appsv1.Deployment, name string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	value := flags.String(name, "", "")
	_ = flags.Parse(aggregator.Spec.Template.Spec.Containers[0].Args) // the aggregator itself refuses wrong ones
	return *value
}

// Name is the aggregator's --cluster-name where the user may read that, and otherwise the cluster's name in the kubeconfig.
func (c *Cluster) Name(ctx context.Context) string {
	if found := c.findAggregator(ctx); found != nil && FlagOf(found, "cluster-name") != "" {
		return FlagOf(found, "cluster-name")
	}
	return c.nameInKubeconfig
}

// WithInstallHint adds advice to an error from Epitaph's own namespace: how to install it, or which Role is needed.
func (c *Cluster) WithInstallHint(err error) error {
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf(
			"%w\nEpitaph is not installed in the namespace %s: pass --epitaph-namespace, or %s", err, c.EpitaphNamespace, HowToInstall)
	}
	return WithPermissionHint("the Role "+c.Names.Of("epitaph-operator")+" in the namespace "+c.EpitaphNamespace, err)
}
