package kernellog

import (
	"regexp"
	"strconv"
	"strings"

	"epitaph.dev/epitaph/internal/kmsgrecord"
)

var (
	// What a web page or a word processor does to a pasted log.
	typography    = strings.NewReplacer("\u00a0", " ", "\u2013", "-", "\u2014", "-", "\u2011", "-")
	terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|[\r\x00\x{feff}]`)
	priorityTag   = regexp.MustCompile(`^<(\d{1,4})>`)
	// What syslog and the journal put first, whatever their format of time, ends in the kernel's tag.
	kernelTag  = regexp.MustCompile(`^(?:[^:]|:\d)*?(?:^|\s)(?:kernel|vmunix)(?:\[\d*\])?: ?`)
	syslogHost = regexp.MustCompile(`^(?:[A-Z][a-z]{2} +\d{1,2} [\d:.]{8,}|\d{4}-\d\d-\d\d[T ][\d:.]{8,}[^\s,]*)(?: [\w.:-]*\w)?(?: |$)`)
	uptime     = regexp.MustCompile(`\[ *(\d+\.\d{3,9})\] ?`)
	// What tools put before a whole line, in turn: Talos's node and level; kubectl's and Docker's source; the runtime's
	// stamp; CloudWatch's time and stream; EC2's instance; and the file or host of grep, pdsh and clush.
	toolPrefix = regexp.MustCompile(`^(?:(?:\S+: +)?kern: +\w+: \[[^\]]*\]: |\[pod/\S+\] |[\w.-]+ +\| |` +
		`\d{4}-\S+ std(?:out|err) [FP] |\d{4}-\d\d-\d\dT\S+ \S*(?:i-[0-9a-f]{8,}|ip-\d+-)\S* |i-[0-9a-f]{8,}\t|` +
		`\S*/[\w.-]+[:-](?:\d+[:-])?|[\w.-]+\.(?:log|txt)[:-](?:\d+[:-])?)`)
	// dmesg's level and other clocks, the caller's ID, and the quotes of a mail.
	decoration = regexp.MustCompile(
		`^(?:\s+|>+ |<\d>|kern +: ?\w+ *: |\[ *[CT]\d+\]|\[[^\]]*\d\d:\d\d[^\]]*\]|\[ *[<+ \d.>]+\.\d{6}>?\]|\d{4}-\d\d-\d\dT\S+ )`)
)

// line is a line of a log without its prefixes.
type line struct {
	text string
	// seconds since the boot, or negative where the line does not say.
	seconds float64
	// continues says that it is a later fragment of the line before.
	continues bool
}

// strip returns no text for a line that a process wrote into the kernel's log.
func strip(raw string) line {
	l := line{text: raw, seconds: -1}
	if strings.ContainsFunc(raw, func(r rune) bool { return r < ' ' || r > '~' }) {
		l.text = terminalCodes.ReplaceAllString(typography.Replace(raw), "")
	}
	if !strings.HasPrefix(l.text, "[ ") { // dmesg's own lines
		l.text = l.text[len(toolPrefix.FindString(l.text)):]
	}
	if record, found := recordIn(l.text); found {
		if !record.Priority.ByKernel() {
			return line{seconds: -1}
		}
		return line{text: record.Body, seconds: float64(record.Micros) / 1e6, continues: record.Offset > 0}
	}
	if m := priorityTag.FindStringSubmatch(l.text); m != nil {
		l.text = l.text[len(m[0]):]
		priority, _ := strconv.ParseUint(m[1], 10, 16) // it has at most four digits
		if !kmsgrecord.Priority(priority).ByKernel() {
			return line{seconds: -1}
		}
	}
	if at := uptime.FindStringSubmatchIndex(l.text); at != nil { // on a serial console, anything can come before it
		l.seconds, _ = strconv.ParseFloat(l.text[at[2]:at[3]], 64)
		l.text = l.text[at[1]:]
	}
	if tag := kernelTagOf(l.text); tag != "" && (l.seconds < 0 || len(strings.Fields(tag)) <= 2) {
		l.text = l.text[len(tag):]
	} else {
		l.text = l.text[len(syslogHost.FindString(l.text)):]
	}
	for prefix := decoration.FindString(l.text); prefix != ""; prefix = decoration.FindString(l.text) {
		l.text = l.text[len(prefix):]
	}
	return l
}

// recordIn finds a record of /dev/kmsg or netconsole, behind whatever a collector has put before it.
func recordIn(text string) (kmsgrecord.Record, bool) {
	head, _, found := strings.Cut(text, ";")
	if !found {
		return kmsgrecord.Record{}, false
	}
	return kmsgrecord.Parse(text[strings.LastIndexAny(head, " \t")+1:])
}

func kernelTagOf(text string) string {
	if !strings.Contains(text, "kernel") && !strings.Contains(text, "vmunix") {
		return ""
	}
	return kernelTag.FindString(text)
}
