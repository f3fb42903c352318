package logtail

import (
	"slices"
	"strings"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/headline"
	"epitaph.dev/epitaph/internal/lastwords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	// maxWindows bounds the search for an error above a long dump, such as that of Go's goroutines, to 3.5 MiB.
	maxWindows = 16
	// otherBytes is the room that the lines leave for their times and the error's class.
	otherBytes = 200
)

// output is the part of a log that last words are picked from.
type output struct {
	lines []headline.Line
	// found is the error in them, or nil.
	found *headline.Finding
	// empty says that the log was read, and has nothing at all.
	empty bool
}

// search reads a log's end, and goes further back only while that may yet find the error behind the end.
func (l *logFile) search() (output, error) {
	l.addRotated()
	lines, more, err := l.read(0)
	if err != nil {
		return output{}, err
	}
	end := output{lines: lines, found: headline.Find(lines), empty: len(lines) == 0 && !more}
	last := lines[max(len(lines)-2*lastwords.MaxLines, 0):]
	for n := int64(1); n < maxWindows && more && len(lines) > 0 && (end.found == nil || end.found.Echo); n++ {
		if last[len(last)-1].Time.Sub(lines[0].Time) > headline.Reach {
			break
		}
		lines, more, err = l.read(n * (window - overlap))
		if err != nil {
			return end, err
		}
		joined := slices.Concat(lines[:max(len(lines)-1, 0)], last) // the window may have cut its last line
		if found := headline.Find(joined); found != nil && !found.Echo {
			return output{lines: joined, found: found}, nil
		}
	}
	return end, nil
}

func textsOf(lines []headline.Line) []string {
	texts := make([]string, len(lines))
	for i, line := range lines {
		texts[i] = line.Text
	}
	return texts
}

// addWords fills in a tail. The termination message gives the error only where the log has none.
func addWords(tail *epitaphv1.LogTail, log output, message string, values lastwords.Values, ended time.Time) {
	before := func(line headline.Line) int64 { return max(ended.Sub(line.Time), 0).Milliseconds() }
	withError := log
	if log.found == nil {
		withError = output{}
		for line := range strings.Lines(message) {
			withError.lines = append(withError.lines, headline.Line{Time: ended, Text: strings.TrimSuffix(line, "\n")})
		}
		withError.found = headline.Find(withError.lines)
	}
	if found := withError.found; found != nil {
		tail.Error = &epitaphv1.LoggedError{Class: found.Class, Runtime: found.Runtime, MillisecondsBefore: before(withError.lines[found.Error])}
		tail.Headline, tail.Error.Fingerprint = values.Headline(textsOf(withError.lines), found)
	} else if log.empty && message == "" {
		tail.Error = &epitaphv1.LoggedError{Class: api.ClassNoOutput}
	}

	tail.Message = values.Message(message)
	room := lastwords.MaxLogBytes - otherBytes - len(tail.GetHeadline()) - len(strings.Join(tail.GetMessage(), "\n"))
	var indexes []int
	tail.Lines, indexes = values.Excerpt(textsOf(log.lines), log.found, room)
	for _, i := range indexes {
		tail.MillisecondsBefore = append(tail.MillisecondsBefore, before(log.lines[i]))
	}
}
