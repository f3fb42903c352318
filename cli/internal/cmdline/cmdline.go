// Package cmdline has what all commands need of their arguments, flags and exit status.
package cmdline

import (
	"fmt"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as in kubectl

	"github.com/spf13/cobra"
)

// ExitCode ends the program with a status, and no message.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprint("exit status ", int(c)) }

// OneArgument says what is missing, which cobra's own check does not.
func OneArgument(what string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("%s takes one argument: %s", command.Name(), what)
		}
		return nil
	}
}

// CompleteFlag sets a flag's completion in the shell.
func CompleteFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, complete)) // it fails only for a flag that does not exist
}

// Choices completes from a fixed list.
func Choices(all ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(all, cobra.ShellCompDirectiveNoFileComp)
}
