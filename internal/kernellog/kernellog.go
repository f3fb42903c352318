// Package kernellog reads what a kernel says when it is in trouble: on x86-64 and arm64, with the prefixes of dmesg,
// syslog, the journal, netconsole, pstore or a serial console.
package kernellog

import (
	"cmp"
	"regexp"
	"strings"

	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/text"
)

const (
	// maxLineBytes is how much of a line is read.
	maxLineBytes = 4096
	// maxLines is how far below its heading a line can belong to a report.
	maxLines = 1000
	// linkedWithin is how many seconds before a panic a report can be its cause.
	linkedWithin = 60
)

// Report is what a log says. Its text is escaped.
type Report struct {
	Panic bool `json:"panic"`
	// Message is what follows "Kernel panic - not syncing:". Without a panic, it is the heading of the worst report.
	Message  string   `json:"message"`
	Cause    Cause    `json:"cause"`
	Function string   `json:"function"`
	Module   string   `json:"module"`
	Task     string   `json:"task"`
	Release  string   `json:"release"`
	Trace    []string `json:"trace,omitempty"`
	// Kind, Device and PID are for the fault of a device, which has no trace. Kind is such as "xid-79" or "timeout".
	Kind   string `json:"kind,omitempty"`
	Device string `json:"device,omitempty"`
	PID    uint32 `json:"pid,omitempty"`
	// Signature is the same for the same bug on different nodes.
	Signature string `json:"signature"`
}

// Reader takes a log line by line. It holds one report of each cause. The zero value is ready.
type Reader struct {
	// OnReport, if set, gets each report that has ended.
	OnReport func(Report)

	pending *line // the last line, which the next may continue
	current *incident
	// latest has the last report of each cause; of a series of oopses, which feed on each other, the first.
	latest       map[Cause]*incident
	worst, panic *incident
	// headless holds what comes before the first heading. In a log that begins within an oops, that is the rest of the oops.
	headless incident
	release  string
	died     bool // the kernel has gone through with its panic
}

var (
	// Old kernels send each piece of a line in a datagram of its own.
	unfinished = regexp.MustCompile(
		`^(?:RIP(?:: 0010:(?:\[<[0-9a-f]+>\])?)?|IP:|pc :|Kernel panic - not syncing:|WARNING: CPU: \d+ PID: \d+ at \S+)\s*$`)
	panicLine = regexp.MustCompile(`^(?:---\[ end )?Kernel panic - not syncing: ?(.*?)(?:\\x0a)*(?: ?\]---)?\s*$`)
	banner    = regexp.MustCompile(`^Linux version (\d\S+)`)
)

// Of reads a log as the kernel wrote it. ReadFile is for what users bring.
func Of(log string) Report {
	var r Reader
	r.addLines(log)
	return r.Report()
}

// addLines also takes a carriage return, with which some serial consoles end their lines.
func (r *Reader) addLines(log string) {
	for raw := range strings.FieldsFuncSeq(log, func(c rune) bool { return c == '\n' || c == '\r' }) {
		r.Add(raw[:min(len(raw), maxLineBytes)])
	}
}

// Add takes one line.
func (r *Reader) Add(raw string) {
	l := strip(raw)
	switch {
	case l.text == "":
		return
	case r.pending == nil || len(r.pending.text) >= maxLineBytes:
	case l.continues:
		r.pending.text += l.text
		return
	case l.seconds < 0 && unfinished.MatchString(r.pending.text):
		r.pending.text += " " + l.text
		return
	}
	r.takePending()
	r.pending = &l
}

func (r *Reader) takePending() {
	if r.pending == nil {
		return
	}
	l := *r.pending
	r.pending = nil
	l.text = strings.TrimSpace(l.text)
	if r.panic != nil && endsBoot(l.text) {
		r.died = true
	}
	if m := banner.FindStringSubmatch(l.text); m != nil && r.panic == nil { // a new boot, in which no earlier report can be a cause
		r.end()
		r.latest = nil
		r.headless.closed = true
		r.release = text.Clean(m[1], maxNameBytes)
	}
	if mayBeTrouble(l.text) {
		if fault := faultIn(l); fault != nil { // it may come in the middle of another report, which goes on
			r.noteFault(fault)
			return
		}
		r.beginIfHeading(l)
	}
	if r.current == nil && !r.headless.closed {
		r.headless.add(l.text)
		r.headless.seconds = l.seconds
	}
	if r.current != nil {
		r.current.add(l.text)
		r.current.numbered = r.current.numbered || strings.Contains(l.text, " [#")
		if r.current.lines >= maxLines {
			r.end()
		}
	}
}

func (r *Reader) noteFault(fault *incident) {
	if r.panic == nil {
		r.rank(fault)
	}
	if r.OnReport != nil {
		r.OnReport(r.finish(fault.Report))
	}
}

// endsBoot reports whether a line shows that the kernel has gone through with a panic.
func endsBoot(text string) bool {
	return banner.MatchString(text) || strings.HasPrefix(text, "Kernel Offset:") || strings.HasPrefix(text, "Rebooting in")
}

// beginIfHeading begins a report at a panic line, or at a heading that does not continue the present report.
func (r *Reader) beginIfHeading(l line) {
	if m := panicLine.FindStringSubmatch(l.text); m != nil && (r.panic == nil || r.supersedesPanic(l)) {
		cause, _ := match(panics, m[1])
		r.begin(cmp.Or(cause, Other), m[1], l.seconds)
		r.current.Panic = true
		r.panic = r.current
		return
	}
	cause, task := match(headings, l.text)
	if cause != "" && !r.continuedBy(cause, l) {
		r.begin(cause, l.text, l.seconds)
		r.current.Task = text.Clean(task, maxNameBytes)
		r.remember()
	}
}

// supersedesPanic reports whether a panic line comes over a second after the first, in the same boot. The kernel lived
// on, so the first was not a real panic.
func (r *Reader) supersedesPanic(l line) bool {
	return strings.HasPrefix(l.text, kmsgrecord.PanicPrefix) && r.panic.seconds >= 0 && l.seconds > r.panic.seconds+1 && !r.died
}

// continuedBy reports whether a heading is a further line of the present report.
func (r *Reader) continuedBy(cause Cause, l line) bool {
	c := r.current
	if c == nil || c.closed || !near(c, l.seconds, 2) {
		return false
	}
	if c.Cause.IsOops() && cause.IsOops() {
		return !c.numbered
	}
	if c.Cause != cause {
		return false
	}
	return cause == MachineCheck || cause == FilesystemError || cause == OutOfMemory && !strings.Contains(l.text, "invoked")
}

// near reports whether a time is at most so many seconds after a report began. An unknown time is near.
func near(i *incident, seconds, within float64) bool {
	return i.seconds < 0 || seconds < 0 || seconds-i.seconds <= within && seconds >= i.seconds-1
}

func (r *Reader) begin(cause Cause, message string, seconds float64) {
	r.end()
	r.headless.closed = true
	r.current = &incident{Report: Report{Cause: cause, Message: text.Clean(message, maxMessageBytes)}, seconds: seconds}
}

// remember keeps the present report as a possible cause of a later panic, and as the worst so far if it is.
func (r *Reader) remember() {
	i, key := r.current, r.current.Cause
	if r.panic != nil { // what goes wrong after a panic follows from it
		return
	}
	if r.latest == nil {
		r.latest = map[Cause]*incident{}
	}
	if key.IsOops() {
		key = Oops
	}
	first := r.latest[key]
	followsOops := key == Oops && first != nil && near(first, i.seconds, linkedWithin)
	if !followsOops {
		r.latest[key] = i
	}
	r.rank(i)
}

func (r *Reader) rank(i *incident) {
	if r.worst == nil || i.severity() > r.worst.severity() || IsCleanUp(r.worst.Kind) && !IsCleanUp(i.Kind) {
		r.worst = i
	}
}

func (r *Report) severity() int {
	switch {
	case r.Cause.IsOops():
		return 3
	case r.Cause == OutOfMemory, IsCleanUp(r.Kind):
		return 0
	case r.Cause == Warning, r.Cause == ConntrackFull, r.Kind == correctedKind:
		return 1
	}
	return 2
}

func (r *Reader) end() {
	if r.current != nil && r.OnReport != nil {
		r.OnReport(r.finish(r.current.Report))
	}
	r.current = nil
}

// Flush ends the present report. Call it when the log has fallen quiet.
func (r *Reader) Flush() {
	r.takePending()
	r.end()
}

// Report returns the first panic, joined with the report that led to it, or else the worst report.
func (r *Reader) Report() Report {
	r.Flush()
	if r.panic == nil {
		if r.worst == nil {
			return Report{Release: r.release}
		}
		return r.finish(r.worst.Report)
	}
	own := r.panic.Report
	before := r.latest[own.Cause]
	if before == nil && own.Cause == InitDied { // an oops in init is fatal
		before = r.latest[Oops]
	}
	if before == nil && own.Cause == Oops && r.headless.Function != "" {
		before = &r.headless
		before.Cause = Oops
	}
	if before == nil || !near(before, r.panic.seconds, linkedWithin) {
		return r.finish(own)
	}
	joined := before.Report
	joined.Panic = true
	joined.Message = own.Message
	joined.Task = cmp.Or(joined.Task, own.Task)
	joined.Release = cmp.Or(joined.Release, own.Release)
	if joined.Function == "" {
		joined.Function, joined.Module = own.Function, own.Module
	}
	if strings.HasPrefix(joined.Function, "sysrq_handle_crash") { // old kernels crash by a null pointer
		joined.Cause = SysRq
	}
	return r.finish(joined)
}

func (r *Reader) finish(report Report) Report {
	report.Release = cmp.Or(report.Release, r.release)
	report.setSignature()
	return report
}
