// Package runtimeerror reads the errors with which a container runtime refuses to start a process. Such an error can
// quote the container's command or environment, and with them a secret. So only words from the lists here are passed on,
// with the name of the program, the folder or the user.
package runtimeerror

import (
	"regexp"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Failure is what is understood of an error.
type Failure struct {
	// Summary is empty where nothing is. Reading it again gives the same Failure.
	Summary string
	Fault   api.Fault
}

// A step is what the runtime was doing. Its summary may name the pattern's groups.
type step struct {
	pattern *regexp.Regexp
	summary string
	// ownFaultWith are the causes that make it the workload's fault. With none, each does.
	ownFaultWith *regexp.Regexp
}

const name = `([\w./+@-]{1,128})`

// specSteps are how runc and crun refuse a container's command, mounts, user or limits.
var specSteps = []step{
	{pattern: regexp.MustCompile(`exec: "` + name + `"`), summary: `exec: "$1"`},
	// The whole command line was given as the program's name.
	{pattern: regexp.MustCompile(`exec: "` + name + ` `), summary: `exec: "$1 …"`},
	{pattern: regexp.MustCompile(`exec: "`), summary: `exec: "…"`},
	{pattern: regexp.MustCompile("executable file `" + name + "`"), summary: `exec: "$1"`},
	{pattern: regexp.MustCompile("executable file `" + name + " "), summary: `exec: "$1 …"`},
	{pattern: regexp.MustCompile(`executable file|open executable`), summary: `exec: "…"`},
	{pattern: regexp.MustCompile(`chdir to cwd(?: \("` + name + `"\))?`), summary: "$0"},
	{pattern: regexp.MustCompile(`unable to find (?:user|group)(?: ` + name + `)?|unable to setup user`), summary: "$0"},
	{pattern: regexp.MustCompile(`invalid environment variable|memory limit too low|no command specified`), summary: "$0"},
	{
		pattern: regexp.MustCompile(`error mounting .*to rootfs at "` + name + `".*create mountpoint`),
		summary: `error mounting a volume to rootfs at "$1": create mountpoint`,
	}, {
		pattern:      regexp.MustCompile(`error mounting .*to rootfs at "` + name + `"`),
		summary:      `error mounting a volume to rootfs at "$1"`,
		ownFaultWith: badMount,
	},
	{pattern: regexp.MustCompile(`create mountpoint`), summary: "$0"},
	{pattern: regexp.MustCompile(`error mounting`), summary: "$0", ownFaultWith: badMount},
}

var (
	badMount   = regexp.MustCompile(`not a directory|read-only file system|no such file or directory`)
	badProgram = regexp.MustCompile(`exec format error|argument list too long`)
	// sickNode is how the runtime fails on a node that is overloaded or has run out of something.
	sickNode = regexp.MustCompile(`context canceled|context deadline exceeded|ttrpc: closed|timeout waiting for systemd|` +
		`connection (?:refused|reset)|no space left on device|input/output error|is not running|namespace path: lstat`)
	// A shortage is the node's only where the runtime cannot start its own programs.
	shortage = regexp.MustCompile(`cannot allocate memory|resource temporarily unavailable|too many open files`)
	// otherCauses blame nobody.
	otherCauses = regexp.MustCompile(`not found in \$path|permission denied|operation not permitted|is a directory|invalid argument|` +
		`oom-killed|unable to set memory limit|minimum memory limit|apparmor|seccomp|selinux`)

	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"` + "|`[^`]*`")
)

// Read takes an error as it stands in a container's status.
func Read(message string) Failure {
	own := strings.ToLower(quoted.ReplaceAllString(message, "")) // the pod's spec can say anything
	var cause string
	for _, causes := range []*regexp.Regexp{badProgram, sickNode, shortage, otherCauses, badMount} {
		if cause == "" {
			cause = strings.ReplaceAll(causes.FindString(own), "$path", "$PATH")
		}
	}
	failure := Failure{Summary: cause, Fault: api.FaultUnknown}
	switch {
	case badProgram.MatchString(cause):
		failure.Fault = api.FaultWorkload
	case cause == "is not running":
		failure = Failure{"the sandbox is not running", api.FaultNode}
	case sickNode.MatchString(cause):
		failure.Fault = api.FaultNode
	case shortage.MatchString(cause) && strings.Contains(own, "fork/exec"):
		failure = Failure{"fork/exec: " + cause, api.FaultNode}
	}
	for _, s := range specSteps {
		match := s.pattern.FindStringSubmatchIndex(message)
		if match == nil {
			continue
		}
		doing := string(s.pattern.ExpandString(nil, s.summary, message, match))
		failure.Summary = strings.TrimSuffix(doing+": "+failure.Summary, ": ")
		if s.ownFaultWith == nil || s.ownFaultWith.MatchString(cause) {
			failure.Fault = api.FaultWorkload
		}
		break
	}
	return failure
}

var fromOCIRuntime = regexp.MustCompile(`OCI runtime|container create failed|unable to start container process`)

// Quotable returns a message of the kubelet's as it is, unless that passes on an error of runc or crun. CRI-O has those
// already when it creates a container.
func Quotable(message string) string {
	if fromOCIRuntime.MatchString(message) {
		return Read(message).Summary
	}
	return message
}
