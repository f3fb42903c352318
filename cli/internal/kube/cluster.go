// Package kube is the plugin's connection to the cluster, and through that to an aggregator.
package kube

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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"epitaph.dev/epitaph/internal/version"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/output"
)

// HowToInstall ends an error that says that Epitaph is missing.
const HowToInstall = "install it with: kubectl apply -k, or Helm; see docs/install.md"

// Cluster is the connection to the cluster that kubectl's flags name.
type Cluster struct {
	kubernetes.Interface
	dynamic          dynamic.Interface
	Config           *rest.Config
	Namespace        string // empty with -A
	EpitaphNamespace string
	Names            wire.Names
	// NoLastWords keeps every command from reading them.
	NoLastWords      bool
	allNamespaces    bool
	nameInKubeconfig string
	overrides        *clientcmd.ConfigOverrides
	// address is that of an aggregator that can be reached without a port-forward.
	address string
	loader  clientcmd.ClientConfig
}

// NewCluster adds kubectl's flags to the root command. The cluster connects when a command runs.
func NewCluster(root *cobra.Command) *Cluster {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := &clientcmd.ConfigOverrides{}
	flags := root.PersistentFlags()
	c := &Cluster{loader: clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides), overrides: overrides}
	names := clientcmd.RecommendedConfigOverrideFlags("")
	clientcmd.BindOverrideFlags(overrides, flags, names)
	flags.VisitAll(func(flag *pflag.Flag) { // the rarer ones still work, but would clutter the help
		flag.Hidden = !slices.Contains([]string{"namespace", "context", "as", "request-timeout"}, flag.Name)
	})
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "a kubeconfig file")
	flags.StringVar(&c.EpitaphNamespace, "epitaph-namespace", cmp.Or(os.Getenv("EPITAPH_NAMESPACE"), "epitaph-system"),
		"where Epitaph is installed; EPITAPH_NAMESPACE sets the default")
	cmdline.CompleteFlag(root, "namespace", c.Completions(func(ctx context.Context) ([]string, error) { return c.objectNames(ctx, "namespaces") }))
	cmdline.CompleteFlag(root, "context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		raw, _ := c.loader.RawConfig()
		return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
	return c
}

// AddAllNamespaces adds the flag -A.
func (c *Cluster) AddAllNamespaces(command *cobra.Command) {
	command.Flags().BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

func (c *Cluster) connect() (err error) {
	c.Config, err = c.loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("there is no kubeconfig; set KUBECONFIG, or pass --kubeconfig")
	}
	if err != nil {
		return err
	}
	c.Config.UserAgent = version.UserAgent("kubectl-epitaph")
	c.Config.QPS = 100
	c.Config.Burst = 200
	c.Config.WarningHandler = rest.NoWarnings{}
	c.Namespace, _, err = c.loader.Namespace()
	if err != nil {
		return err
	}
	if c.allNamespaces {
		c.Namespace = metav1.NamespaceAll
	}
	raw, _ := c.loader.RawConfig() // it has just been loaded
	if current := raw.Contexts[cmp.Or(c.overrides.CurrentContext, raw.CurrentContext)]; current != nil {
		c.nameInKubeconfig = cmp.Or(c.overrides.Context.Cluster, current.Cluster)
	}
	return c.Use(c.Config)
}

// Use makes the clients.
func (c *Cluster) Use(config *rest.Config) error {
	var typedErr, dynamicErr error
	c.Config = config
	c.Interface, typedErr = kubernetes.NewForConfig(config)
	c.dynamic, dynamicErr = dynamic.NewForConfig(config)
	return cmp.Or(typedErr, dynamicErr)
}

// Run makes a command's RunE, which connects first.
func (c *Cluster) Run(do func(ctx context.Context, p *output.Printer, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := c.connect(); err != nil {
			return err
		}
		p := output.NewPrinter(command)
		err := do(command.Context(), p, args)
		_, unreachable := errors.AsType[*net.OpError](err)
		if unreachable || apierrors.IsUnauthorized(err) {
			return fmt.Errorf("%w\ncheck the context, and that kubectl itself can reach this cluster", err)
		}
		return cmp.Or(p.Err, err)
	}
}

// InNamespace names the namespace for a message.
func (c *Cluster) InNamespace() string {
	if c.Namespace == "" {
		return "in any namespace"
	}
	return "in the namespace " + c.Namespace
}

// WithPermissionHint adds to a Forbidden error the permission that the user lacks.
func WithPermissionHint(right string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w\nask an administrator for %s", err, right)
	}
	return err
}
