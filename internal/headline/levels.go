package headline

import (
	"regexp"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

type level int

const (
	noLevel level = iota
	belowError
	errorLevel
	fatalLevel
)

// levels has the names of loggers, klog's letters and pino's numbers.
var levels = map[string]level{
	"e": errorLevel, "err": errorLevel, "error": errorLevel, "severe": errorLevel, "50": errorLevel,
	"f": fatalLevel, "fatal": fatalLevel, "panic": fatalLevel, "crit": fatalLevel, "critical": fatalLevel, "emerg": fatalLevel, "60": fatalLevel,
}

// levelMarks are tried in turn: a field of JSON or logfmt, klog's header, a logger's word, and a tool's "error:".
var levelMarks = []*regexp.Regexp{
	regexp.MustCompile(`(?:\b|")(?:level|levelname|lvl|severity|LogLevel)(?:": ?|=)"?(\w+)`),
	regexp.MustCompile(`^([IWEF])\d{4} `),
	regexp.MustCompile(`^.{0,80}?\b(TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERR|ERROR|SEVERE|FATAL|CRITICAL|PANIC)\b`),
	regexp.MustCompile(`(?i)^.{0,80}?\b(info|warn|warning|error|fatal|crit|emerg)(?:\[\w+\])?[:\]]`),
}

var (
	// How a runtime says that it aborts.
	abort = regexp.MustCompile(`^(?:Fatal Python error|terminate called|==\d+==ERROR|# A fatal error|Unhandled exception|Exception in thread )`)
	// An exception without frames, such as Python's SyntaxError.
	bareException = regexp.MustCompile(`^[\w.$]+(?:Error|Exception)(?::|$)`)
)

func levelOf(line string) level {
	if abort.MatchString(line) {
		return fatalLevel
	}
	for _, mark := range levelMarks {
		if match := mark.FindStringSubmatch(line); match != nil {
			return max(levels[strings.ToLower(match[1])], belowError)
		}
	}
	if bareException.MatchString(line) {
		return errorLevel
	}
	return noLevel
}

// loneError returns the error in a line that is part of no trace, or nil. A usage text's lines are indented, and so are none.
func loneError(texts []string, i int) *Finding {
	const lastLines = 5
	namesGoFunction := i+1 < len(texts) && isGoFrame(texts[i+1])
	if indented(texts[i]) || namesGoFunction || strings.HasPrefix(texts[i], "goroutine ") {
		return nil
	}
	severity := levelOf(texts[i])
	if severity == belowError {
		return nil
	}
	found := newFinding(texts, i, api.ClassOther)
	found.fatal = severity == fatalLevel
	if severity != noLevel || found.Class == api.ClassBadFlag {
		return found
	}
	// Without a level, only a tool's complaint at the very end counts. An access log has the same words.
	if found.Specific() && i >= len(texts)-lastLines && strings.Contains(texts[i], ": ") {
		return found
	}
	return nil
}
