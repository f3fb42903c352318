// Package lastgasp receives last gasps: kernels' console output over UDP, and the sealed frames from eBPF over UDP or
// TCP. It tells a proven panic from a claimed one.
package lastgasp

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	// maxDatagramBytes is twice what a kernel sends.
	maxDatagramBytes = 2048
	// maxRecordBytes holds a kernel's longest escaped record and a full set of userdata.
	maxRecordBytes = 16 << 10
)

var errMalformed = errors.New("malformed datagram")

// datagram is a piece of console text in the basic format, or all or part of a record in the extended one.
type datagram struct {
	extended bool
	priority uint64 // facility × 8 + level
	micros   uint64
	// header is the same in all fragments of a record, and tells them from another record's.
	header string
	// offset and total place a fragment. Total is zero for a whole record.
	offset, total int
	body          string
}

// parse reads "[release,]priority,sequence,microseconds,flags[,key=value…];body", and takes other text as basic.
func parse(packet string) (datagram, error) {
	if len(packet) == 0 || len(packet) > maxDatagramBytes || strings.IndexByte(packet, 0) >= 0 {
		return datagram{}, errMalformed
	}
	// An extended record begins with a digit, as a release does too, and its header has commas and no spaces.
	head, body, found := strings.Cut(packet, ";")
	if packet[0] < '0' || packet[0] > '9' || strings.Count(head, ",") < 3 || strings.ContainsAny(head, " \n") {
		return datagram{body: packet}, nil
	}
	d := datagram{extended: true, header: head, body: body}
	fields := make([]string, 0, 8)
	for field := range strings.SplitSeq(head, ",") { // Split would allocate
		fields = append(fields, field)
	}
	if strings.Contains(fields[0], ".") {
		fields = fields[1:]
	}
	if !found || len(fields) < 4 {
		return datagram{}, errMalformed
	}
	var priorityErr, microsErr error
	d.priority, priorityErr = strconv.ParseUint(fields[0], 10, 11)
	_, sequenceErr := strconv.ParseUint(fields[1], 10, 64)
	d.micros, microsErr = strconv.ParseUint(fields[2], 10, 64)
	if priorityErr != nil || sequenceErr != nil || microsErr != nil {
		return datagram{}, errMalformed
	}
	for _, field := range fields[4:] {
		if place, ok := strings.CutPrefix(field, "ncfrag="); ok {
			d.header = strings.Replace(d.header, ","+field, "", 1)
			err := d.place(place)
			return d, err
		}
	}
	return d, nil
}

func (d *datagram) place(fraction string) error {
	before, after, _ := strings.Cut(fraction, "/")
	offset, offsetErr := strconv.ParseUint(before, 10, 16)
	total, totalErr := strconv.ParseUint(after, 10, 16)
	d.offset = int(offset)
	d.total = int(total)
	if offsetErr != nil || totalErr != nil || d.total > maxRecordBytes || len(d.body) == 0 || d.offset+len(d.body) > d.total {
		return errMalformed
	}
	return nil
}

// byKernel goes by the facility, which is 0 for nothing that a process writes to /dev/kmsg.
func (d *datagram) byKernel() bool { return d.priority < 8 }

// appendStamp adds the time as dmesg writes it. A process's line also keeps its priority, so that no reader takes it for
// the kernel's. fmt would take as long as all else that a datagram needs.
func (d *datagram) appendStamp(to []byte) []byte {
	if !d.byKernel() {
		to = append(strconv.AppendUint(append(to, '<'), d.priority, 10), '>')
	}
	seconds := strconv.AppendUint(make([]byte, 0, 20), d.micros/1e6, 10)
	to = append(append(to, "[    "[:max(6-len(seconds), 1)]...), seconds...)
	point := len(to)
	to = strconv.AppendUint(to, 1e6+d.micros%1e6, 10)
	to[point] = '.' // in place of the leading 1
	return append(to, "] "...)
}

// splitRecord returns a whole record's text, and the secret in its userdata. The kernel escapes any newline in the
// text, so what a process logs cannot pose as userdata.
func splitRecord(body string) (text, secret string) {
	text, dictionary, _ := strings.Cut(body, "\n")
	for line := range strings.Lines(dictionary) {
		if value, ok := strings.CutPrefix(line, " "+wire.UserdataKey+"="); ok {
			secret = strings.TrimSuffix(value, "\n")
		}
	}
	return text, secret
}

// basicPrefix is what a console puts before a line: a level, a time, a caller.
var basicPrefix = regexp.MustCompile(`^(?:<\d+>)?(?:\[[ 0-9.CT]+\] ?)*`)

// panicMessage returns the text after the kernel's panic prefix.
func panicMessage(text string) (string, bool) {
	message, ok := strings.CutPrefix(text, kernellog.PanicPrefix)
	return strings.TrimSpace(message), ok
}

func isTestLine(text string) bool { return strings.HasPrefix(text, wire.TestLine) }
