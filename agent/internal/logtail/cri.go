package logtail

import (
	"slices"
	"strings"
	"time"

	"epitaph.dev/epitaph/internal/lastwords"
)

// traceEndsWithin is how close to the log's end a stack trace must begin to be about the container's end.
const traceEndsWithin = 3 * time.Second

// entry is a whole line of a container's output.
type entry struct {
	time time.Time
	text string
}

// parse reads CRI's format: a time, the stream, F for the end of a line or P for a part of it, and the text. It skips
// whatever is not in that format. The parts of one stream can lie between the other's.
func parse(log string) (entries []entry) {
	parts := map[string][]string{}
	var at time.Time
	finish := func(stream string) {
		entries = append(entries, entry{at, strings.Join(parts[stream], "")})
		delete(parts, stream)
	}
	for line := range strings.Lines(log) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 4)
		if len(fields) < 3 || fields[1] != "stdout" && fields[1] != "stderr" {
			continue
		}
		stamp, err := time.Parse(time.RFC3339Nano, fields[0])
		if err != nil {
			continue
		}
		at = stamp
		stream := fields[1]
		parts[stream] = append(parts[stream], fields[3:]...)
		if !strings.HasPrefix(fields[2], "P") {
			finish(stream)
		}
	}
	for _, stream := range []string{"stdout", "stderr"} {
		if parts[stream] != nil {
			finish(stream)
		}
	}
	return entries
}

// lastLines picks the lines to keep, in at most that many bytes.
func lastLines(entries []entry, values lastwords.Values, maxBytes int) []string {
	entries = slices.DeleteFunc(entries, func(e entry) bool { return strings.TrimSpace(e.text) == "" })
	lines := make([]string, len(entries))
	for i, e := range entries {
		lines[i] = e.text
	}
	trace := lastwords.TraceStart(lines)
	if trace >= 0 && entries[len(entries)-1].time.Sub(entries[trace].time) > traceEndsWithin {
		trace = -1
	}
	return values.Tail(lines, trace, maxBytes)
}
