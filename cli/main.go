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
)

// exitCode ends the program with a status, and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

func main() {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // each error that matters is returned
	root := newRoot()
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl_complete-") { // kubectl completes a plugin through this name
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := root.ExecuteContext(ctx)
	stop()
	if code, ok := errors.AsType[exitCode](err); ok {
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

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubectl-epitaph",
		Short:         "Why pods and nodes died",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl epitaph"},
	}
	root.SetVersionTemplate("kubectl-epitaph {{.Version}}\n")
	c := newCluster(root)
	root.AddCommand(
		whyCommand(c), listCommand(c), reportCommand(c), panicsCommand(c), diskCommand(c), watchCommand(c), auditCommand(c),
		statusCommand(c), drillCommand(c), pauseCommand(c), resumeCommand(c), restoreCommand(c), uninstallCommand(c),
		kernelLogCommand(), versionCommand())
	return root
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the plugin's version",
		Args:  cobra.NoArgs,
		Run: func(command *cobra.Command, _ []string) {
			newPrinter(command).line("kubectl-epitaph %s", version.String())
		},
	}
}

// oneArgument says what is missing, which cobra's own check does not.
func oneArgument(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument: %s", command.Name(), what)
		}
		return nil
	}
}
