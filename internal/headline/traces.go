package headline

import (
	"regexp"
	"slices"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// traceReaders each return the trace that a line begins, or nil.
var traceReaders = []func(texts []string, line int) *Finding{pythonChain, framesBelow, goPanic, rustPanic}

// tracesByEnd returns each stack trace under its last line.
func tracesByEnd(texts []string) map[int]*Finding {
	traces := map[int]*Finding{}
	for i := 0; i < len(texts); i++ {
		for _, read := range traceReaders {
			if trace := read(texts, i); trace != nil {
				trace.fatal = true
				traces[trace.Last] = trace
				i = trace.Last
				break
			}
		}
	}
	return traces
}

// library matches a frame that is the runtime's or a dependency's.
var library = regexp.MustCompile(`site-packages|dist-packages|/lib/python|<frozen |` +
	`at (?:javax?|jdk|sun|kotlin|scala|org\.springframework|org\.apache|System|Microsoft)\.|` +
	`node:|node_modules|<anonymous>\)|/go[^/]*/src/|/src/runtime/|^\t(?:runtime|internal|sync)/|/pkg/mod/`)

// ownFrame returns the first of some frames that is the program's own, or else the first of them, or else -1.
func ownFrame(texts []string, frames []int) int {
	if len(frames) == 0 {
		return -1
	}
	own := slices.IndexFunc(frames, func(i int) bool { return !library.MatchString(texts[i]) })
	return frames[max(own, 0)]
}

var pythonException = regexp.MustCompile(`^[\w.]*[a-z][\w.<>]*(?::|$)`)

// pythonChain reads tracebacks that Python has chained, of which the first is the root. A later one stands for the chain only
// where it has a class and none before it has, as after a cache's KeyError.
func pythonChain(texts []string, first int) *Finding {
	var root *Finding
	var frames []int // the innermost first, and an earlier exception's before a later one's
	last := first
	for heading := first; heading < len(texts); {
		exception, own := pythonTraceback(texts, heading)
		if exception < 0 {
			break
		}
		if found := newFinding(texts, exception, api.ClassUnhandledException); root == nil || !root.Specific() && found.Specific() {
			root = found
			frames = nil
		}
		frames = append(frames, own...)
		last = exception
		heading = nextInChain(texts, exception)
	}
	if root != nil {
		root.First, root.Last, root.Frame = first, last, ownFrame(texts, frames)
	}
	return root
}

// pythonTraceback returns the line of the exception, or -1, and the frames from the innermost outward.
func pythonTraceback(texts []string, heading int) (exception int, frames []int) {
	const headingText, maxStrayLines = "Traceback (most recent call last):", 5 // another stream's can come between
	if !strings.HasSuffix(texts[heading], headingText) {
		return -1, nil
	}
	stray := 0
	for i := heading + 1; i < len(texts) && stray <= maxStrayLines && !strings.HasSuffix(texts[i], headingText); i++ {
		switch {
		case strings.HasPrefix(texts[i], `  File "`):
			frames = append(frames, i)
		case indented(texts[i]):
		case pythonException.MatchString(texts[i]):
			slices.Reverse(frames)
			return i, frames
		default:
			stray++
		}
	}
	return -1, nil
}

// nextInChain returns the heading of the traceback that is chained to an exception, or a line beyond the last.
func nextInChain(texts []string, exception int) int {
	const maxMessageLines = 6
	chained := false
	for i := exception + 1; i < min(exception+maxMessageLines+1, len(texts)); i++ {
		if chained && texts[i] != "" {
			return i
		}
		chained = chained || strings.HasPrefix(texts[i], "The above exception was") || strings.HasPrefix(texts[i], "During handling of the above")
	}
	return len(texts)
}

var (
	exceptionName = regexp.MustCompile(`(?:Error|Exception)\b`)
	// How the JVM, .NET and Node name an exception's cause. The last is the root.
	causedBy = regexp.MustCompile(`^(?:Caused by: | ---> | +\[cause\]: )`)
)

func isAtFrame(line string) bool {
	return indented(line) && strings.HasPrefix(strings.TrimLeft(line, " \t"), "at ")
}

// framesBelow reads an exception whose frames follow it, each beginning with "at". It is given the first frame.
func framesBelow(texts []string, firstFrame int) *Finding {
	const maxMessageLines = 6
	if !isAtFrame(texts[firstFrame]) {
		return nil
	}
	first := firstFrame - 1
	for first >= 0 && (indented(texts[first]) || !exceptionName.MatchString(texts[first])) {
		if firstFrame-first > maxMessageLines {
			return nil
		}
		first--
	}
	if first < 0 {
		return nil
	}
	root, last := first, first
	var frames []int
	for i := first + 1; i < len(texts) && (i < firstFrame || indented(texts[i]) || causedBy.MatchString(texts[i])); i++ {
		last = i
		if causedBy.MatchString(texts[i]) {
			root = i
		} else if isAtFrame(texts[i]) {
			frames = append(frames, i)
		}
	}
	below, _ := slices.BinarySearch(frames, root)
	found := newFinding(texts, root, api.ClassUnhandledException)
	found.First, found.Last, found.Frame = first, last, ownFrame(texts, slices.Concat(frames[below:], frames[:below]))
	return found
}

func isGoFrame(line string) bool {
	return strings.HasPrefix(line, "\t") && strings.Contains(line, ".go:")
}

// goPanic reads as far as the frames of the goroutine that failed, which come first.
func goPanic(texts []string, first int) *Finding {
	const maxLines = 60
	if !strings.HasPrefix(texts[first], "panic: ") && !strings.HasPrefix(texts[first], "fatal error: ") {
		return nil
	}
	found := newFinding(texts, first, api.ClassUnhandledException)
	var frames []int
	for i := first + 1; i < min(first+maxLines, len(texts)); i++ {
		if isGoFrame(texts[i]) {
			frames = append(frames, i)
			found.Last = i
		}
	}
	found.Frame = ownFrame(texts, frames)
	return found
}

// rustPanic reads a panic, whose message follows on a line of its own since Rust 1.73.
func rustPanic(texts []string, first int) *Finding {
	if !strings.HasPrefix(texts[first], "thread '") || !strings.Contains(texts[first], " panicked at ") {
		return nil
	}
	if !strings.HasSuffix(texts[first], ":") || first+1 == len(texts) {
		return newFinding(texts, first, api.ClassUnhandledException)
	}
	found := newFinding(texts, first+1, api.ClassUnhandledException)
	found.First, found.Frame = first, first
	return found
}
