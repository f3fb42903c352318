package host

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// firstPIDNamespace is the inode number of the initial PID namespace (PROC_PID_INIT_INO).
const firstPIDNamespace = 0xEFFFFFFC

// IsContainer reports whether the node is a container, as in kind, k3d and minikube. Its process 1 is then in a PID
// namespace of its own.
func (r Root) IsContainer() (bool, error) {
	var namespace unix.Stat_t
	if err := unix.Stat(r.Proc("1/ns/pid"), &namespace); err != nil {
		return false, fmt.Errorf("cannot tell whether the node is a container: stat %s: %w", r.Proc("1/ns/pid"), err)
	}
	return namespace.Ino != firstPIDNamespace, nil
}

// Setting reads a file of /proc or /sys. It is empty for one that this kernel lacks.
func Setting(name string) string {
	content, _ := os.ReadFile(name)
	return strings.TrimSpace(string(content))
}
