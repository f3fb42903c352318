package verdict

import (
	"regexp"
	"strings"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/text"
)

var (
	// badSpec is how runc and crun refuse a container's command, mounts, user or limits. It is tried first, since such a
	// message quotes the spec, which can say anything.
	badSpec = regexp.MustCompile(`exec: "|exec format error|executable file|open executable|argument list too long|` +
		`chdir to cwd|unable to find (user|group)|unable to setup user|invalid environment variable|memory limit too low|` +
		`error mounting .*(not a directory|read-only file system|no such file or directory)|create mountpoint|` +
		`no command specified`)
	// sickNode is how the runtime fails on a node that is overloaded or has run out of something.
	sickNode = regexp.MustCompile(`context canceled|context deadline exceeded|ttrpc: closed|Timeout waiting for systemd|` +
		`connection (refused|reset)|no space left on device|input/output error|` +
		`fork/exec .*(cannot allocate memory|resource temporarily unavailable|too many open files)|` +
		`sandbox container .* is not running|namespace path: lstat`)
)

// notStarted blames nobody for a message that it does not know.
func (r run) notStarted() Verdict {
	message := r.ended.Message
	v := r.verdict(api.StartError, "runtime", "could not be started: %s.", startFailure(message))
	switch tooSmall := obstacle.MemoryLimit(r.pod, message, true); {
	case tooSmall != nil && tooSmall.Container == r.spec.Name:
		v.addObstacle(tooSmall)
	case badSpec.MatchString(message):
	case sickNode.MatchString(message):
		v.add("That is a failure of the node's runtime, and not of the pod's spec.")
		v.setFault(api.FaultNode)
	default:
		v.setFault(api.FaultUnknown)
	}
	return v
}

// startFailure leaves out the layers of the runtime that the error passed through.
func startFailure(message string) string {
	if _, cause, ok := strings.Cut(message, "unable to start container process: "); ok {
		message = strings.TrimPrefix(cause, "error during container init: ")
	}
	return text.Clean(strings.TrimSuffix(message, ": unknown"), 512)
}
