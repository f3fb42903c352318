package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/internal/wire"
)

const howToInstall = "install it with: kubectl apply -k, or Helm; see docs/install.md"

// cluster is the connection to the cluster that kubectl's flags name.
type cluster struct {
	kubernetes.Interface
	config           *rest.Config
	namespace        string // empty with -A
	epitaphNamespace string
	names            wire.Names
	allNamespaces    bool
	// address is that of an aggregator that can be reached without a port-forward.
	address string
	loader  clientcmd.ClientConfig
}

func newCluster(root *cobra.Command) *cluster {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := &clientcmd.ConfigOverrides{}
	flags := root.PersistentFlags()
	c := &cluster{loader: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)}
	names := clientcmd.RecommendedConfigOverrideFlags("")
	clientcmd.BindOverrideFlags(overrides, flags, names)
	flags.VisitAll(func(flag *pflag.Flag) { // the rarer ones still work, but would clutter the help
		flag.Hidden = !slices.Contains([]string{"namespace", "context", "as", "request-timeout"}, flag.Name)
	})
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "a kubeconfig file")
	flags.StringVar(&c.epitaphNamespace, "epitaph-namespace", cmp.Or(os.Getenv("EPITAPH_NAMESPACE"), "epitaph-system"),
		"where Epitaph is installed; EPITAPH_NAMESPACE sets the default")
	completeFlag(root, "namespace", c.completions(func(ctx context.Context) ([]string, error) { return c.objectNames(ctx, "namespaces") }))
	completeFlag(root, "context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		raw, _ := c.loader.RawConfig()
		return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
	return c
}

func (c *cluster) addAllNamespaces(command *cobra.Command) {
	command.Flags().BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

func (c *cluster) connect() (err error) {
	c.config, err = c.loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("there is no kubeconfig; set KUBECONFIG, or pass --kubeconfig")
	}
	if err != nil {
		return err
	}
	c.config.UserAgent = version.UserAgent("kubectl-epitaph")
	c.config.QPS = 100
	c.config.Burst = 200
	c.config.WarningHandler = rest.NoWarnings{}
	c.namespace, _, err = c.loader.Namespace()
	if err != nil {
		return err
	}
	if c.allNamespaces {
		c.namespace = metav1.NamespaceAll
	}
	c.Interface, err = kubernetes.NewForConfig(c.config)
	return err
}

// run makes a command's RunE, which connects first.
func (c *cluster) run(do func(ctx context.Context, p *printer, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := c.connect(); err != nil {
			return err
		}
		p := newPrinter(command)
		err := do(command.Context(), p, args)
		_, unreachable := errors.AsType[*net.OpError](err)
		if unreachable || apierrors.IsUnauthorized(err) {
			return fmt.Errorf("%w\ncheck the context, and that kubectl itself can reach this cluster", err)
		}
		return cmp.Or(p.err, err)
	}
}

// runInstalled is run for a command that uses Epitaph's own objects, whose names may have a prefix.
func (c *cluster) runInstalled(do func(ctx context.Context, p *printer, args []string) error) func(*cobra.Command, []string) error {
	return c.run(func(ctx context.Context, p *printer, args []string) error {
		options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=epitaph,app.kubernetes.io/component=aggregator"}
		found, err := c.AppsV1().Deployments(c.epitaphNamespace).List(ctx, options)
		if err == nil && len(found.Items) > 0 { // after an error, the command's own requests tell more
			c.names, _ = wire.NamesOf(found.Items[0].Name)
		}
		return do(ctx, p, args)
	})
}

// inNamespace names the namespace for a message.
func (c *cluster) inNamespace() string {
	if c.namespace == "" {
		return "in any namespace"
	}
	return "in the namespace " + c.namespace
}

// withPermissionHint adds to a Forbidden error the permission that the user lacks.
func withPermissionHint(right string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w\nask an administrator for %s", err, right)
	}
	return err
}

// withInstallHint adds advice to an error from Epitaph's own namespace: how to install it, or which Role is needed.
func (c *cluster) withInstallHint(err error) error {
	if apierrors.IsNotFound(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf(
			"%w\nEpitaph is not installed in the namespace %s: pass --epitaph-namespace, or %s", err, c.epitaphNamespace, howToInstall)
	}
	return withPermissionHint("the Role "+c.names.Of("epitaph-operator")+" in the namespace "+c.epitaphNamespace, err)
}
