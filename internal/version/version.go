// Package version says which build a program is.
package version

import "runtime/debug"

// UserAgent names a program to servers. The API server takes the part before the slash as the field manager.
func UserAgent(program string) string { return program + "/" + String() }

// String is the tag that was built, or Go's pseudo-version of the commit. A build outside git has "(devel)".
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
