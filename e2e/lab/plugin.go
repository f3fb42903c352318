//go:build lab

package lab

import (
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Plugin waits until a command line of kubectl epitaph ends with a status, and prints all of the patterns.
func Plugin(t *testing.T, commandLine string, status int, patterns ...string) (output string) {
	t.Helper()
	Eventually(t, func() error {
		combined, err := exec.CommandContext(t.Context(),
			"kubectl", append([]string{"epitaph"}, strings.Fields(commandLine)...)...).CombinedOutput()
		got := 0
		if failed, ok := errors.AsType[*exec.ExitError](err); ok {
			got = failed.ExitCode()
			err = nil
		}
		output = string(combined)
		for _, pattern := range patterns {
			err = errors.Join(err, Unless(regexp.MustCompile("(?m)"+pattern).MatchString(output), "it lacks %s", pattern))
		}
		err = errors.Join(err, Unless(got == status, "it ended with %d", got))
		return Unless(err == nil, "%s: %v\n%s", commandLine, err, output)
	})
	t.Logf("$ kubectl epitaph %s\n%.3000s", commandLine, output)
	return output
}
