package main

import (
	"bytes"
	"strings"
	"unsafe"

	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/kmsgrecord"
)

const (
	// tailBytes is as much as a NodeEpitaph keeps.
	tailBytes        = 32 << 10
	maxRecordsAtOnce = 1 << 16
)

// kernelLog keeps the last records of /dev/kmsg, one on each line, and the message of the first panic line.
type kernelLog struct {
	records  []byte
	panicked bool
	message  []byte
}

func newKernelLog() *kernelLog {
	return &kernelLog{records: prefaulted(tailBytes + 2*kmsgrecord.MaxBytes)[:0], message: prefaulted(gaspframe.MaxMessageBytes)[:0]}
}

// add appends a record's first line, and leaves out the KEY=value lines that follow it.
func (l *kernelLog) add(record []byte) {
	line, _, _ := bytes.Cut(record, []byte{'\n'})
	if len(l.records)+len(line) >= cap(l.records) {
		l.records = append(l.records[:0], l.tail()...)
	}
	l.records = append(l.records, line...)
	l.records = append(l.records, '\n')
	l.notePanic(line)
}

// notePanic takes only priority 0, which no process can write: the kernel gives their lines a facility.
func (l *kernelLog) notePanic(line []byte) {
	record, _ := kmsgrecord.Parse(unsafe.String(unsafe.SliceData(line), len(line))) //nolint:gosec // a copy would allocate
	message, isPanic := strings.CutPrefix(record.Body, kmsgrecord.PanicPrefix)
	if isPanic && !l.panicked && record.Priority == 0 {
		message = strings.TrimSpace(message)
		l.panicked = true
		l.message = append(l.message, message[:min(len(message), gaspframe.MaxMessageBytes)]...)
	}
}

// tail returns the last whole lines that fit.
func (l *kernelLog) tail() []byte {
	if len(l.records) <= tailBytes {
		return l.records
	}
	_, whole, _ := bytes.Cut(l.records[len(l.records)-tailBytes-1:], []byte{'\n'})
	return whole
}
