package main

import (
	"bytes"

	"epitaph.dev/epitaph/internal/gaspframe"
)

const (
	// tailBytes is as much as a NodeEpitaph keeps.
	tailBytes = 32 << 10
	// maxRecordBytes is the kernel's longest.
	maxRecordBytes   = 8 << 10
	maxRecordsAtOnce = 1 << 16

	// Package kernellog has this too, but importing it would cost a sender the memory of its regular expressions.
	panicPrefix = "Kernel panic - not syncing:"
)

// kernelLog keeps the last records of /dev/kmsg, one on each line, and the message of the first panic line.
type kernelLog struct {
	records  []byte
	panicked bool
	message  []byte
}

func newKernelLog() *kernelLog {
	return &kernelLog{records: prefaulted(tailBytes + 2*maxRecordBytes)[:0], message: prefaulted(gaspframe.MaxMessageBytes)[:0]}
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
	header, text, _ := bytes.Cut(line, []byte{';'})
	message, isPanic := bytes.CutPrefix(text, []byte(panicPrefix))
	if isPanic && !l.panicked && bytes.HasPrefix(header, []byte("0,")) {
		message = bytes.TrimSpace(message)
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
