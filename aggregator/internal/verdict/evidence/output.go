package evidence

import (
	"regexp"
	"strconv"
	"strings"

	"epitaph.dev/epitaph/internal/runtimeerror"
)

// ProbeFailure is a kind of failure from the list below. It is empty for any other.
type ProbeFailure string

// The kinds that a lack of CPU can cause, and a server that does not listen.
const (
	ProbeTimedOut ProbeFailure = "timed out"
	ProbeRefused  ProbeFailure = "connection refused"
)

var refusedDial = regexp.MustCompile(`\bdial tcp \S+:(\d{1,5}): connect: connection refused`)

// RefusedPort reads the port from the output of a kubelet's probe that was refused. Otherwise it is zero.
func RefusedPort(output string) uint16 {
	match := refusedDial.FindStringSubmatch(output)
	if match == nil {
		return 0
	}
	port, err := strconv.ParseUint(match[1], 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}

// probeFailures are the kinds of a probe's failure, in the order in which they are tried. Only their words leave its output.
var probeFailures = []struct {
	pattern *regexp.Regexp
	kind    string
}{
	{regexp.MustCompile(`^HTTP probe failed with statuscode: (\d{3})\b`), "HTTP $1"},
	{regexp.MustCompile(`^service unhealthy \(responded with "(NOT_SERVING|UNKNOWN|SERVICE_UNKNOWN)"\)`), "gRPC $1"},
	{regexp.MustCompile(`(?i)connection refused`), string(ProbeRefused)},
	{regexp.MustCompile(`(?i)timed out|timeout|deadline exceeded`), string(ProbeTimedOut)},
	{regexp.MustCompile(`(?i)connection reset|: EOF$`), "connection closed"},
	{regexp.MustCompile(`(?i)no route to host|network is unreachable`), "unreachable"},
	{regexp.MustCompile(`\btls: |HTTP response to HTTPS client`), "TLS error"},
	// A shell also says this of the second half of a password that it has split, so the name stays out.
	{regexp.MustCompile(`sh: .*: (?:command )?not found`), "command not found"},
	{regexp.MustCompile(`(?i)\bexit(?:ed with)? (?:code|status):? (\d{1,3})\b`), "exit code $1"},
}

func probeFailure(output string) ProbeFailure {
	if summary := runtimeerror.Quotable(output); summary != output {
		return ProbeFailure(summary)
	}
	for _, known := range probeFailures {
		if match := known.pattern.FindStringSubmatchIndex(output); match != nil {
			return ProbeFailure(known.pattern.ExpandString(nil, known.kind, output, match))
		}
	}
	return ""
}

var probeEvent = regexp.MustCompile(`^(?:Liveness|Startup) probe (?:failed|errored)`)

// SplitOutput moves what a probe or a hook wrote out of an Event's message, which then has only the kind of failure.
func (e Event) SplitOutput() Event {
	switch e.Reason {
	case "Unhealthy":
		_, output, _ := strings.Cut(e.Message, ":")
		e.Output = strings.TrimSpace(output)
		e.Failure = probeFailure(e.Output)
		e.Message = strings.TrimSuffix(probeEvent.FindString(e.Message)+": "+string(e.Failure), ": ")
	case "FailedPostStartHook":
		const hookFailed = "PostStartHook failed"
		e.Output = strings.TrimPrefix(e.Message, hookFailed)
		e.Message = hookFailed
	}
	return e
}
