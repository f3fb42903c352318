package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"epitaph.dev/epitaph/internal/text"
)

// printer writes all of the commands' output. It escapes unprintable characters, since much of the text comes from pods.
type printer struct {
	out, notes io.Writer
	format     string
	// columns are for -o custom-columns. With -o jsonpath there is one.
	columns   []column
	noHeaders bool
	// err is the first failure to write.
	err error
}

func newPrinter(command *cobra.Command) *printer {
	p := &printer{out: command.OutOrStdout(), notes: command.ErrOrStderr()}
	if flag := command.Flag("output"); flag != nil {
		chosen := flag.Value.(*format)
		p.format, p.columns = chosen.name, chosen.columns
	}
	p.noHeaders, _ = command.Flags().GetBool("no-headers") // false for a command without the flag
	return p
}

func (p *printer) wide() bool { return p.format == "wide" }

func (p *printer) write(content []byte) {
	_, err := p.out.Write(content)
	p.err = cmp.Or(p.err, err)
}

func (p *printer) line(format string, args ...any) {
	p.write([]byte(text.Escape(fmt.Sprintf(format, args...)) + "\n"))
}

// field prints nothing for an empty value.
func (p *printer) field(name, value string) {
	if value != "" {
		p.line("  %-11s%s", name+":", value)
	}
}

// note goes to standard error.
func (p *printer) note(format string, args ...any) {
	_, _ = fmt.Fprintln(p.notes, text.Escape(fmt.Sprintf(format, args...)))
}

// table takes a heading as its first row. A column whose heading begins with "+" is only for -o wide, and one with an
// empty heading is left out.
func (p *printer) table(rows [][]string) {
	var out bytes.Buffer
	aligned := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for n, row := range rows {
		if n == 0 && p.noHeaders {
			continue
		}
		var cells []string
		for i, cell := range row {
			heading := rows[0][i]
			wideOnly := strings.HasPrefix(heading, "+")
			if heading == "" || wideOnly && !p.wide() {
				continue
			}
			if n == 0 {
				cell = strings.TrimPrefix(cell, "+")
			}
			cells = append(cells, text.Escape(cmp.Or(cell, "-")))
		}
		_, _ = fmt.Fprintln(aligned, strings.Join(cells, "\t")) // to memory
	}
	_ = aligned.Flush()
	p.write(out.Bytes())
}

// structured reports whether -o asks for JSON, or for something that is made from it.
func (p *printer) structured() bool {
	return p.format == "json" || p.format == "yaml" || len(p.columns) > 0
}

// encode prints a value as -o asks, and by default as JSON.
func (p *printer) encode(value any) {
	if len(p.columns) > 0 {
		p.err = cmp.Or(p.err, p.pick(value))
		return
	}
	encoded, err := json.MarshalIndent(value, "", "  ")
	encoded = append(escapeUnicode(encoded), '\n')
	if err == nil && p.format == "yaml" {
		encoded, err = yaml.JSONToYAML(encoded)
	}
	p.err = cmp.Or(p.err, err)
	if err == nil {
		p.write(escapeUnicode(encoded))
	}
}

// escapeUnicode escapes the unprintable characters that JSON and YAML allow in strings, such as the 8-bit controls.
func escapeUnicode(encoded []byte) []byte {
	var out []byte
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsPrint(r) {
			out = append(out, string(r)...)
			continue
		}
		if utf16.RuneLen(r) == 2 { // YAML reads no surrogate pairs
			r = unicode.ReplacementChar
		}
		out = fmt.Appendf(out, `\u%04x`, r)
	}
	return out
}

// items is kubectl's shape for several objects.
type items[T any] struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Items      []T    `json:"items"`
}

func listOf[T any](all []T) items[T] { return items[T]{"v1", "List", append([]T{}, all...)} }

// protoJSON makes encoding/json use protobuf's own JSON for a message.
type protoJSON[T proto.Message] struct{ Value T }

func (m protoJSON[T]) MarshalJSON() ([]byte, error) { return protojson.Marshal(m.Value) }
