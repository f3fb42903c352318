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
	// A line is masked before it is cut, so the cut cannot hide a secret's shape. Only its first maxMaskedBytes can be kept. The
	// masking sees marginBytes beyond those, and marginLines beyond the lines that are kept.
	maxMaskedBytes, marginBytes, marginLines = 4096, 1024, 2
	// A long trace keeps its first lines, and its last ones, where Python names the error.
	headLines, minTailLines = 12, 3
	gap                     = "…"
)

// Withheld stands in for the words of a container whose Secrets' values are not known.
const Withheld = "[Epitaph withheld these words: it could not get the values of the container's Secrets, to mask them]"

// Tail is Values.Tail for a reader that knows no values.
func Tail(lines []string, trace, maxBytes int) []string { return Values{}.Tail(lines, trace, maxBytes) }

// Message is Values.Message for a reader that knows no values.
func Message(message string) []string { return Values{}.Message(message) }

// Tail returns the last lines, escaped and masked, in at most that many bytes. If a stack trace begins at the index
// trace, its head is kept too. Otherwise trace is negative.
func (v Values) Tail(lines []string, trace, maxBytes int) []string {
	first := max(len(lines)-MaxLines, 0)
	var head []string
	skipped := false
	if trace >= 0 && trace < first {
		head = v.clean(lines, trace, trace+headLines)
		first = len(lines) - (MaxLines - headLines - 1)
		skipped = true
	}
	tail := v.clean(lines, first, len(lines))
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

// clean returns lines[from:to], masked and escaped.
func (v Values) clean(lines []string, from, to int) []string {
	first := max(from-marginLines, 0)
	plain := slices.Clone(lines[first:min(to+marginLines, len(lines))])
	for i, line := range plain {
		line = strings.TrimRight(line, "\r")
		line = line[strings.LastIndexByte(line, '\r')+1:] // a progress bar's last state
		plain[i] = clip(colors.ReplaceAllString(line, ""), maxMaskedBytes+marginBytes)
	}
	kept := v.mask(plain)[from-first : to-first]
	for i, line := range kept {
		kept[i] = text.Clean(strings.ReplaceAll(line, "\t", "    "), maxLineBytes)
	}
	return kept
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
func (v Values) Message(message string) []string {
	message = strings.Trim(message, "\r\n")
	if message == "" {
		return nil
	}
	lines := strings.Split(message, "\n")
	return v.Tail(lines, TraceStart(lines), MessageBytes)
}
