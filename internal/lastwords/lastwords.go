// Package lastwords cuts what a container wrote down to a few safe lines.
package lastwords

import (
	"regexp"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/text"
)

// The bounds of a log's tail, which must fit a slot of the spool, and those of a termination message.
const (
	MaxLines     = 20
	MaxLogBytes  = 1800
	MessageBytes = 512
)

const (
	maxLineBytes = 400
	// maxMaskedBytes is how much of a line is masked before it is cut. So the cut cannot hide a secret's shape.
	maxMaskedBytes = 4096
	// A long trace keeps its first lines, and its last ones, where Python names the error.
	headLines, minTailLines = 12, 3
	gap                     = "…"
)

// Tail returns the last lines, escaped and masked, in at most that many bytes. If a stack trace begins at the index
// trace, its head is kept too. Otherwise trace is negative.
func Tail(lines []string, trace, maxBytes int) []string {
	first := max(len(lines)-MaxLines, 0)
	var head []string
	skipped := false
	if trace >= 0 && trace < first {
		head = clean(lines[trace : trace+headLines])
		first = len(lines) - (MaxLines - headLines - 1)
		skipped = true
	}
	tail := clean(lines[first:])
	for size(head)+len(gap)+1+size(tail) > maxBytes && len(head)+len(tail) > 1 {
		switch {
		case first == trace && len(tail) > minTailLines: // the cut has reached the head of a short trace
			head, tail = tail[:len(tail)-minTailLines], tail[len(tail)-minTailLines:]
			trace = -1
		case len(head) > 1 && len(tail) <= minTailLines:
			head = head[:len(head)-1]
			skipped = true
		default:
			tail = tail[1:]
			first++
			skipped = head != nil
		}
	}
	if skipped {
		return slices.Concat(head, []string{gap}, tail)
	}
	return slices.Concat(head, tail)
}

func size(lines []string) (bytes int) {
	for _, line := range lines {
		bytes += len(line) + 1
	}
	return bytes
}

var colors = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)

func clean(lines []string) []string {
	plain := make([]string, len(lines))
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		line = line[strings.LastIndexByte(line, '\r')+1:] // a progress bar's last state
		line = colors.ReplaceAllString(line[:min(len(line), maxMaskedBytes)], "")
		plain[i] = strings.ReplaceAll(line, "\t", "    ")
	}
	plain = mask(plain)
	for i := range plain {
		plain[i] = text.Clean(plain[i], maxLineBytes)
	}
	return plain
}

var (
	// How Python, Go, Java, Rust, .NET, C++ and the sanitizers begin a trace.
	traceHeading = regexp.MustCompile(`^(?:Traceback \(most recent call last\)|Fatal Python error|panic: |fatal error: |` +
		`Exception in thread |thread '.*panicked|Unhandled exception|terminate called|==\d+==ERROR|# A fatal error)`)
	// Java's and Node's loggers begin with any line, and Ruby with the error.
	frame = regexp.MustCompile(`^\s+(?:at |from |\.\.\. \d+ (?:more|common))|^\s*(?:Caused by|Suppressed): `)
)

// TraceStart returns the index of the line that begins the last stack trace, or -1.
func TraceStart(lines []string) int {
	for i := len(lines) - 1; i >= 0; i-- {
		framesFollow := i+1 < len(lines) && frame.MatchString(lines[i+1]) && !frame.MatchString(lines[i])
		indented := strings.TrimLeft(lines[i], " \t") != lines[i]
		if traceHeading.MatchString(lines[i]) || framesFollow && !indented {
			return i
		}
	}
	return -1
}

// Message is Tail for a termination message.
func Message(message string) []string {
	message = strings.Trim(message, "\r\n")
	if message == "" {
		return nil
	}
	lines := strings.Split(message, "\n")
	return Tail(lines, TraceStart(lines), MessageBytes)
}
