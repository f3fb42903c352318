// Package lastgasp receives last gasps: kernels' console output over UDP, and the sealed frames from eBPF over UDP or
// TCP. It tells a proven panic from a claimed one.
package lastgasp

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"epitaph.dev/epitaph/internal/kmsgrecord"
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
	kmsgrecord.Record
}

// parse takes any text that is no record as basic.
func parse(packet string) (datagram, error) {
	if len(packet) == 0 || len(packet) > maxDatagramBytes || strings.IndexByte(packet, 0) >= 0 {
		return datagram{}, errMalformed
	}
	// An extended record begins with a digit, as a release does too, and its header has commas and no spaces.
	head, _, _ := strings.Cut(packet, ";")
	if packet[0] < '0' || packet[0] > '9' || strings.Count(head, ",") < 3 || strings.ContainsAny(head, " \n") {
		return datagram{Record: kmsgrecord.Record{Body: packet}}, nil
	}
	record, ok := kmsgrecord.Parse(packet)
	fits := record.Total <= maxRecordBytes && record.Body != "" && record.Offset+len(record.Body) <= record.Total
	if !ok || record.Total > 0 && !fits {
		return datagram{}, errMalformed
	}
	return datagram{extended: true, Record: record}, nil
}

// appendStamp adds the time as dmesg writes it. A process's line also keeps its priority, so that no reader takes it for
// the kernel's. fmt would take as long as all else that a datagram needs.
func (d *datagram) appendStamp(to []byte) []byte {
	if !d.Priority.ByKernel() {
		to = append(strconv.AppendUint(append(to, '<'), uint64(d.Priority), 10), '>')
	}
	seconds := strconv.AppendUint(make([]byte, 0, 20), d.Micros/1e6, 10)
	to = append(append(to, "[    "[:max(6-len(seconds), 1)]...), seconds...)
	point := len(to)
	to = strconv.AppendUint(to, 1e6+d.Micros%1e6, 10)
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
	message, ok := strings.CutPrefix(text, kmsgrecord.PanicPrefix)
	return strings.TrimSpace(message), ok
}

func isTestLine(text string) bool { return strings.HasPrefix(text, wire.TestLine) }
