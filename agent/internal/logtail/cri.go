package logtail

import (
	"strings"
	"time"

	"epitaph.dev/epitaph/internal/headline"
)

// parse reads CRI's format: a time, the stream, F for the end of a line or P for a part of it, and the text. It skips
// blank lines, and whatever is not in that format. The parts of one stream can lie between the other's.
func parse(log string) (lines []headline.Line) {
	parts := map[string][]string{}
	var at time.Time
	finish := func(stream string) {
		if text := strings.Join(parts[stream], ""); strings.TrimSpace(text) != "" {
			lines = append(lines, headline.Line{Time: at, Text: text})
		}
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
	return lines
}
