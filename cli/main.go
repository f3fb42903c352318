// kubectl-epitaph is Epitaph's plugin for kubectl.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/version"

	"epitaph.dev/epitaph/cli/internal/admin"
	"epitaph.dev/epitaph/cli/internal/audit"
	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/disk"
	"epitaph.dev/epitaph/cli/internal/kernellog"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/list"
	"epitaph.dev/epitaph/cli/internal/mcp"
	"epitaph.dev/epitaph/cli/internal/output"
	"epitaph.dev/epitaph/cli/internal/report"
	"epitaph.dev/epitaph/cli/internal/status"
	"epitaph.dev/epitaph/cli/internal/watch"
	"epitaph.dev/epitaph/cli/internal/why"
)

func main() {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // each error that matters is returned
	root, _ := newRoot()
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") { // kubectl completes a plugin through this name
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if code, ok := errors.AsType[cmdline.ExitCode](err); ok {
		os.Exit(int(code))
	}
	if err != nil {
		plainSpaces := strings.NewReplacer("\n", "", "\t", "  ")
		for line := range strings.Lines("error: " + err.Error()) {
			fmt.Fprintln(os.Stderr, text.Escape(plainSpaces.Replace(line)))
		}
		os.Exit(1)
	}
}

func newRoot() (*cobra.Command, *kube.Cluster) {
	root := &cobra.Command{
		Use:           "kubectl-epitaph",
		Short:         "Why pods and nodes died",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl epitaph"},
	}
	root.SetVersionTemplate("kubectl-epitaph {{.Version}}\n")
	c := kube.NewCluster(root)
	root.AddCommand(
		why.Command(c), list.Command(c), report.Command(c), list.PanicsCommand(c), disk.Command(c), watch.Command(c), audit.Command(c),
		status.Command(c), status.DrillCommand(c), admin.PauseCommand(c), admin.ResumeCommand(c), admin.RestoreCommand(c), admin.UninstallCommand(c),
		kernellog.Command(), mcp.Command(newRoot), versionCommand())
	return root, c
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			output.NewPrinter(command).Line("kubectl-epitaph %s", version.String())
		},
	}
}
