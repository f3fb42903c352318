package kernellog

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxFileLineBytes bounds a line of a file, which can be a whole log in one JSON string.
const maxFileLineBytes = 64 << 20

// The errors for a file that holds no log.
var (
	ErrEmpty  = errors.New("it is empty")
	ErrNoText = errors.New("it is no text")
)

var (
	startsAsJSON = regexp.MustCompile(`^[\s\[{]*"`)
	// jsonString has the key, if any, and the content. A file that is cut off lacks the last quote.
	jsonString = regexp.MustCompile(`(?:"(\w+)"\s*:\s*)?"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*)"?`)
	transport  = regexp.MustCompile(`"_TRANSPORT"\s*:\s*"(\w+)"`)
	// How a shell, Python, rsyslog and `cat -v` print the ends of lines.
	escapedEnds = strings.NewReplacer(`\r`, "\n", `\n`, "\n", "#015", "\n", "#012", "\n", "^M", "\n", `\t`, "\t")
)

// ReadFile reads a log as cloud and node tools print it. With an error from the file, it returns what came before that.
func ReadFile(file io.Reader) (Report, error) {
	var r Reader
	var seen census
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, maxFileLineBytes)
	for lines.Scan() {
		seen.add(lines.Text())
		for _, log := range unwrap(lines.Text()) {
			r.addLines(log)
		}
	}
	report := r.Report()
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return report, fmt.Errorf("a line is longer than %d MiB", maxFileLineBytes>>20)
	case err != nil, report.Cause != "":
		return report, err
	case seen.printable+seen.binary == 0:
		return report, ErrEmpty
	case seen.binary > seen.printable/4:
		return report, ErrNoText
	}
	return report, nil
}

// census counts characters. It leaves out white space, and the NULs that pad a console's output.
type census struct{ printable, binary int }

func (c *census) add(line string) {
	for _, character := range line {
		switch {
		case '!' <= character && character <= '~': // most are, and need no look at Unicode's tables
			c.printable++
		case character == 0 || unicode.IsSpace(character):
		case character != utf8.RuneError && unicode.IsPrint(character):
			c.printable++
		default:
			c.binary++
		}
	}
}

// unwrap returns the pieces of a log that one line of a file holds. It takes each string of JSON, whatever its key, and
// works on a line, so that it also reads a document that is cut off or pasted in part.
func unwrap(line string) (logs []string) {
	if !strings.ContainsAny(line, `"\#^`) { // neither JSON nor escaped, as nearly every line
		return []string{line}
	}
	if !startsAsJSON.MatchString(line) {
		return []string{escapedEnds.Replace(line)}
	}
	if m := transport.FindStringSubmatch(line); m != nil && m[1] != "kernel" { // a process wrote this entry of the journal
		return nil
	}
	for _, m := range jsonString.FindAllStringSubmatch(line, -1) {
		key, content := m[1], m[2]
		if strings.HasPrefix(key, "_") { // the journal's own fields
			continue
		}
		var log string
		if json.Unmarshal([]byte(`"`+content+`"`), &log) != nil { // a line in quotes, and no JSON
			log = escapedEnds.Replace(content)
		}
		if decoded, err := base64.StdEncoding.DecodeString(log); err == nil && key == "Output" { // as EC2's API gives it
			log = string(decoded)
		}
		logs = append(logs, log)
	}
	return logs
}
