// Package headline finds the line of a program's output that says why it failed, and gives that error a class.
package headline

import (
	"cmp"
	"regexp"
	"strings"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

const (
	// Reach is how long before the output's end a trace or a fatal line can be about that end. It allows for a shutdown's chatter.
	Reach = 30 * time.Second
	// A plain error is more common in programs that go on, so its reach is shorter. It gives way to a trace just before it.
	errorReach, traceBefore = 10 * time.Second, 5 * time.Second
	// maxLineBytes is how much of a line is looked at.
	maxLineBytes = 1024
)

// Line is one of a program's output. Where no line has a time, all count as written at once.
type Line struct {
	Time time.Time
	Text string
}

// Finding is an error in some lines. Its numbers are indexes of them.
type Finding struct {
	// Error is the line that says why, and Frame the program's own frame, or -1.
	Error, Frame int
	// First and Last are those of the whole report, such as a trace with its causes.
	First, Last int
	Class       string
	// Runtime is known for a full heap.
	Runtime string
	// Echo says that it only follows from another failure, as a launcher's "exit status 1" does.
	Echo bool

	// fatal says that the program does not go on after such a report.
	fatal bool
}

// Find returns the last error that is no echo of another, or else the last echo. It returns nil where there is neither.
func Find(lines []Line) *Finding {
	if len(lines) == 0 {
		return nil
	}
	texts := make([]string, len(lines))
	for i, line := range lines {
		texts[i] = undecorated(line.Text)
	}
	traces := tracesByEnd(texts)

	var plain, echo *Finding
	from := lines[len(lines)-1].Time
	for i := len(lines) - 1; i >= 0; i-- {
		age := from.Sub(lines[i].Time)
		if age > Reach || plain != nil && age > traceBefore {
			break
		}
		found := traces[i]
		if found == nil {
			found = loneError(texts, i)
		}
		if found == nil || from.Sub(lines[found.Error].Time) > Reach {
			continue
		}
		i = found.First
		switch {
		case found.fatal && !found.Echo:
			return found
		case plain != nil, !found.fatal && echo == nil && age > errorReach:
		case found.Echo:
			echo = cmp.Or(echo, found)
			from = lines[i].Time
		default:
			plain = found
			from = lines[i].Time
		}
	}
	return cmp.Or(plain, echo)
}

// newFinding classes the error in a line. Where its words give no class, it has the fallback.
func newFinding(texts []string, line int, fallback string) *Finding {
	class, runtime := classOf(texts[line])
	return &Finding{
		Error: line, Frame: -1, First: line, Last: line,
		Class: cmp.Or(class, fallback), Runtime: runtime, Echo: class == "" && isEcho(texts[line]),
	}
}

// Specific reports whether the class says more than that there was an error.
func (f *Finding) Specific() bool {
	return f.Class != api.ClassUnhandledException && f.Class != api.ClassOther
}

var (
	colors = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)
	// What launchers put before a worker's lines, and Python before those of a group of exceptions.
	margin = regexp.MustCompile(`^(?:\[[a-z_]+\d+\]: ?|\([^()]*pid=\d+[^()]*\) | +[|+] )`)
)

// Shown returns a line as a terminal would leave it: without colors, and with a progress bar's last state.
func Shown(line string) string {
	line = strings.TrimRight(line, "\r")
	line = line[strings.LastIndexByte(line, '\r')+1:]
	if !strings.Contains(line, "\x1b") {
		return line
	}
	return colors.ReplaceAllString(line, "")
}

func undecorated(line string) string {
	line = Shown(line)
	line = line[:min(len(line), maxLineBytes)]
	return line[len(margin.FindString(line)):]
}

// indented holds for an empty line too.
func indented(line string) bool { return line == "" || line[0] == ' ' || line[0] == '\t' }
