// Package kernellog explains a kernel log in a file.
package kernellog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"epitaph.dev/epitaph/internal/kernellog"

	"epitaph.dev/epitaph/cli/internal/cmdline"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Command returns "kubectl epitaph kernel-log".
func Command() *cobra.Command {
	command := &cobra.Command{
		Use:   "kernel-log FILE|-",
		Short: "Say what a kernel's log holds: a panic, its cause and its signature",
		Args:  cmdline.OneArgument("a file, or - for standard input"),
		Long: "Reads the output of dmesg, syslog, the journal, netconsole, pstore or a serial console, " +
			"also gzipped or in a cloud's JSON. It needs no cluster.",
		Example: "  journalctl -k -b -1 | kubectl epitaph kernel-log -",
		RunE: func(command *cobra.Command, args []string) error {
			report, err := readLog(args[0], command.InOrStdin())
			p := output.NewPrinter(command)
			switch {
			case errors.Is(err, io.ErrUnexpectedEOF) && report.Cause != "":
				p.Note("%s is cut off. This is from the part before that.", args[0])
			case errors.Is(err, io.ErrUnexpectedEOF):
				return fmt.Errorf("%s is cut off, and the part before that has no report of trouble", args[0])
			case err != nil:
				return err
			}
			if p.Structured() {
				p.Encode(report)
			} else {
				printKernelReport(p, report)
			}
			return p.Err
		},
	}
	output.AddOutput(command, "text")
	return command
}

// unreadableFormats has the first bytes of files that users may mistake for a log.
var unreadableFormats = map[string]string{
	"xz":      "\xfd7zXZ",
	"zstd":    "\x28\xb5\x2f\xfd",
	"bzip2":   "BZh9",
	"zip":     "PK\x03\x04",
	"journal": "LPKSHHRH",
	"ELF":     "\x7fELF",
	"kdump":   "KDUMP",
}

func readLog(name string, source io.Reader) (kernellog.Report, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return kernellog.Report{}, err
		}
		defer file.Close()
		source = file
	}
	buffered := bufio.NewReader(source)
	start, _ := buffered.Peek(8) // the read below reports any error
	for format, magic := range unreadableFormats {
		if bytes.HasPrefix(start, []byte(magic)) {
			return kernellog.Report{}, fmt.Errorf("%s is in the %s format; give the log as text", name, format)
		}
	}
	source = buffered
	if bytes.HasPrefix(start, []byte("\x1f\x8b")) {
		unpacked, err := gzip.NewReader(buffered)
		if err != nil {
			return kernellog.Report{}, fmt.Errorf("read %s: %w", name, err)
		}
		source = unpacked
	}
	// PowerShell saves a console's output as UTF-16.
	report, err := kernellog.ReadFile(transform.NewReader(source, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return report, fmt.Errorf("read %s: %w", name, err)
	}
	return report, nil
}

func printKernelReport(p *output.Printer, r kernellog.Report) {
	switch {
	case r.Cause == "":
		p.Line("No panic, and no other report of trouble.")
		return
	case r.Panic:
		p.Line("The kernel panicked: %s", r.Message)
	default:
		p.Line("No panic. The worst report: %s", r.Message)
	}
	p.Field("Cause", string(r.Cause))
	p.Field("Device", r.Device)
	p.Field("Function", r.Function)
	p.Field("Module", r.Module)
	p.Field("Task", r.Task)
	p.Field("Release", r.Release)
	p.Field("Trace", strings.Join(r.Trace[:min(len(r.Trace), 6)], " < "))
	p.Field("Signature", r.Signature)
}
