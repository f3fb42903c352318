//go:build lab

package headline

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestRealRuntimes has each fail, and reads what it really prints.
func TestRealRuntimes(t *testing.T) {
	built := t.TempDir()
	for command, want := range map[string]string{
		"python3 fail.py chain":  `^ConnectionRefused: ConnectionRefusedError: .* \[File ".*fail.py", line \d+, in fetch\]$`,
		"python3 fail.py child":  `^UnhandledException: KeyError: 'customer' \[File ".*fail.py", line \d+, in lookup\]$`,
		"python3 fail.py pool":   `^UnhandledException: KeyError: 'customer' \[File ".*fail.py", line \d+, in lookup\]$`,
		"python3 fail.py import": `^LibraryNotFound: ModuleNotFoundError: No module named 'absent'`,
		"python3 fail.py --x y":  `^BadFlag: fail.py: error: `,
		"python3 -c 'x = ('":     `^Other: SyntaxError: `,
		"python3 absent.py":      `^FileNotFound: \S*python3: can't open file`,

		"java Fail.java cause":                                    `^ConnectionRefused: java.net.ConnectException: Connection refused \[at Fail.fetch\(Fail.java:\d+\)\]$`,
		"java -Xmx64m Fail.java heap":                             `^HeapExhausted: Exception in thread "main" java.lang.OutOfMemoryError: Java heap space`,
		"java -Xmx64m -XX:+ExitOnOutOfMemoryError Fail.java heap": `^HeapExhausted: Terminating due to`,
		"java Absent": `^LibraryNotFound: `,
		"java --x":    `^BadFlag: Unrecognized option: --x`,

		"node fail.js cause": `^FileNotFound: Error: ENOENT: .* \[at settings \(.*fail.js:\d+:\d+\)\]$`,
		"node fail.js null":  `^UnhandledException: TypeError: Cannot read .* \[at total \(.*fail.js:\d+:\d+\)\]$`,
		"ulimit -c 0; node --max-old-space-size=32 fail.js heap": `^HeapExhausted: FATAL ERROR: `,
		"node absent.js": `^LibraryNotFound: Error: Cannot find module`,

		"go run -trimpath fail.go nil":                      `^UnhandledException: panic: assignment to entry in nil map \[\S*fail.go:\d+`,
		"go run -trimpath fail.go lock":                     `^UnhandledException: fatal error: sync: unlock of unlocked mutex \[\S*fail.go:\d+`,
		"go run -trimpath fail.go -x":                       `^BadFlag: flag provided but not defined: -x$`,
		"rustc -o " + built + "/f fail.rs; " + built + "/f": `^FileNotFound: .*settings.*No such file or directory`,

		"sh -c absent":   `^CommandNotFound: `,
		"bash -c absent": `^CommandNotFound: `,
	} {
		run := exec.CommandContext(t.Context(), "sh", "-c", "export GOTRACEBACK=all; "+command)
		run.Dir = "testdata"
		output, err := run.CombinedOutput()
		if got, _ := explain(strings.TrimSpace(string(output))); err == nil || !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s: got %q and %v from:\n%.3000s", command, got, err, output)
		}
	}
}
