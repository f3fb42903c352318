// Package kmsgrecord reads the header of a record of the kernel's log, as /dev/kmsg and netconsole's extended format
// write it: "[release,]priority,sequence,microseconds,flags[,key=value…];body". It has no regular expression, since the
// sender of the last gasp cannot afford their memory.
package kmsgrecord

import (
	"strconv"
	"strings"
)

// PanicPrefix begins the line of a panic.
const PanicPrefix = "Kernel panic - not syncing:"

// MaxBytes is the longest record that /dev/kmsg returns.
const MaxBytes = 8 << 10

// Priority is the facility × 8 + the level.
type Priority uint64

// ByKernel goes by the facility, which is 0 for nothing that a process writes to /dev/kmsg.
func (p Priority) ByKernel() bool { return p < 8 }

// Record is one record, or a fragment of one.
type Record struct {
	Priority Priority
	// Sequence counts a boot's records, and Micros is the time since the boot.
	Sequence, Micros uint64
	// Offset and Total place a fragment of netconsole's, in bytes. Total is zero for a whole record.
	Offset, Total int
	// Body is a line of text, and then any number of " KEY=value" lines.
	Body string
}

// Text returns the body's first line. The kernel escapes any newline in it.
func (r Record) Text() string {
	text, _, _ := strings.Cut(r.Body, "\n")
	return text
}

// Parse returns false for anything but a record. It allocates nothing for one.
func Parse(raw string) (Record, bool) {
	header, body, found := strings.Cut(raw, ";")
	if !found || strings.ContainsAny(header, " \n") {
		return Record{}, false
	}
	next := func() string {
		field, rest, _ := strings.Cut(header, ",")
		header = rest
		return field
	}
	first := next()
	if strings.Contains(first, ".") { // the release
		first = next()
	}
	priority, priorityErr := strconv.ParseUint(first, 10, 11)
	sequence, sequenceErr := strconv.ParseUint(next(), 10, 64)
	micros, microsErr := strconv.ParseUint(next(), 10, 64)
	flags := next()
	if priorityErr != nil || sequenceErr != nil || microsErr != nil || flags == "" {
		return Record{}, false
	}
	record := Record{Priority: Priority(priority), Sequence: sequence, Micros: micros, Body: body}
	for header != "" {
		if fraction, isFragment := strings.CutPrefix(next(), "ncfrag="); isFragment {
			return record.placedAt(fraction)
		}
	}
	return record, true
}

func (r Record) placedAt(fraction string) (Record, bool) {
	before, after, _ := strings.Cut(fraction, "/")
	offset, offsetErr := strconv.ParseUint(before, 10, 16)
	total, totalErr := strconv.ParseUint(after, 10, 16)
	if offsetErr != nil || totalErr != nil || offset >= total {
		return Record{}, false
	}
	r.Offset = int(offset)
	r.Total = int(total)
	return r, true
}
