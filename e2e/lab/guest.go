//go:build lab

package lab

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
)

// Debug reads a page from the loopback port of a guest's agent.
func Debug[T any](node, page string) (T, error) {
	var content T
	body, err := Try(nil, Repo+"/scripts/lab", "ssh", node, "busybox wget -qO- 127.0.0.1:9473/debug/"+page)
	if err == nil {
		err = json.Unmarshal([]byte(body), &content)
	}
	return content, err
}

// Sources is the page of that name.
type Sources map[string]struct{ State, Detail string }

// AwaitSource waits until a source of a guest's agent is in a state, with a text in its detail.
func AwaitSource(t *testing.T, node, source, state, detail string) {
	t.Helper()
	Eventually(t, func() error {
		all, err := Debug[Sources](node, "sources")
		if err == nil && (all[source].State != state || !strings.Contains(all[source].Detail, detail)) {
			err = fmt.Errorf("%s on %s is %+v, want %s with %q", source, node, all[source], state, detail)
		}
		return err
	})
}

// Panic panics a guest's kernel, a moment after the command has returned.
func Panic(t *testing.T, node string) {
	t.Helper()
	Soon(t, node, "sync; echo c > /proc/sysrq-trigger")
}

// Soon runs a script on a guest a moment after the command has returned, since it may end the connection.
func Soon(t *testing.T, node, script string) {
	t.Helper()
	SSH(t, node, "(sleep 1; "+script+") > /dev/null 2>&1 < /dev/null &")
}

// Upload copies a program to a guest.
func Upload(t *testing.T, node, from, to string) {
	t.Helper()
	file, err := os.Open(from)
	Check(t, err)
	defer file.Close()
	_, err = Try(file, Repo+"/scripts/lab", "ssh", node, fmt.Sprintf("rm -f %[1]s && cat > %[1]s && chmod +x %[1]s && sync", to))
	Check(t, err)
}

// Guests returns the names of the lab's.
func Guests(t *testing.T) []string {
	t.Helper()
	return strings.Fields(Run(t, Repo+"/scripts/lab", "guests"))
}

// Arch returns a guest's, as Go names it.
func Arch(t *testing.T, node string) string {
	t.Helper()
	return map[string]string{"x86_64\n": "amd64", "aarch64\n": "arm64"}[SSH(t, node, "uname -m")]
}

// GuestIP is a guest's address.
func GuestIP(node string) string { return "10.77.0.1" + strings.TrimPrefix(node, "node") }
