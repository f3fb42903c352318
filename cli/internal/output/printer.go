// Package output prints as kubectl does, and keeps text from pods as text.
package output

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

// Printer writes all of the commands' output. It escapes unprintable characters, since much of the text comes from pods.
type Printer struct {
	Out, Notes io.Writer
	Format     string
	// columns are for -o custom-columns. With -o jsonpath there is one.
	columns   []column
	NoHeaders bool
	// Err is the first failure to write.
	Err error
}

// NewPrinter prints as a command's flags say.
func NewPrinter(command *cobra.Command) *Printer {
	p := &Printer{Out: command.OutOrStdout(), Notes: command.ErrOrStderr()}
	if flag := command.Flag("output"); flag != nil {
		chosen := flag.Value.(*format)
		p.Format, p.columns = chosen.name, chosen.columns
	}
	p.NoHeaders, _ = command.Flags().GetBool("no-headers") // false for a command without the flag
	return p
}

// Wide reports whether -o wide was given.
func (p *Printer) Wide() bool { return p.Format == "wide" }

// Write prints bytes that are escaped already.
func (p *Printer) Write(content []byte) {
	_, err := p.Out.Write(content)
	p.Err = cmp.Or(p.Err, err)
}

// Line prints one line.
func (p *Printer) Line(format string, args ...any) {
	p.Write([]byte(text.Escape(fmt.Sprintf(format, args...)) + "\n"))
}

// Field prints nothing for an empty value.
func (p *Printer) Field(name, value string) {
	if value != "" {
		p.Line("  %-11s%s", name+":", value)
	}
}

// Note goes to standard error.
func (p *Printer) Note(format string, args ...any) {
	_, _ = fmt.Fprintln(p.Notes, text.Escape(fmt.Sprintf(format, args...)))
}

// Table takes a heading as its first row. A column whose heading begins with "+" is only for -o wide, and one with an
// empty heading is left out.
func (p *Printer) Table(rows [][]string) {
	var out bytes.Buffer
	aligned := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for n, row := range rows {
		if n == 0 && p.NoHeaders {
			continue
		}
		var cells []string
		for i, cell := range row {
			heading := rows[0][i]
			wideOnly := strings.HasPrefix(heading, "+")
			if heading == "" || wideOnly && !p.Wide() {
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
	p.Write(out.Bytes())
}

// Structured reports whether -o asks for JSON, or for something that is made from it.
func (p *Printer) Structured() bool {
	return p.Format == "json" || p.Format == "yaml" || len(p.columns) > 0
}

// Encode prints a value as -o asks, and by default as JSON.
func (p *Printer) Encode(value any) {
	if len(p.columns) > 0 {
		p.Err = cmp.Or(p.Err, p.pick(value))
		return
	}
	encoded, err := json.MarshalIndent(value, "", "  ")
	encoded = append(EscapeUnicode(encoded), '\n')
	if err == nil && p.Format == "yaml" {
		encoded, err = yaml.JSONToYAML(encoded)
	}
	p.Err = cmp.Or(p.Err, err)
	if err == nil {
		p.Write(EscapeUnicode(encoded))
	}
}

// EscapeUnicode escapes the unprintable characters that JSON and YAML allow in strings, such as the 8-bit controls.
func EscapeUnicode(encoded []byte) []byte {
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

// Items is kubectl's shape for several objects.
type Items[T any] struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Items      []T    `json:"items"`
}

// ListOf wraps items as kubectl's lists are.
func ListOf[T any](all []T) Items[T] { return Items[T]{"v1", "List", append([]T{}, all...)} }

// ProtoJSON makes encoding/json use protobuf's own JSON for a message.
type ProtoJSON[T proto.Message] struct{ Value T }

// MarshalJSON implements json.Marshaler.
func (m ProtoJSON[T]) MarshalJSON() ([]byte, error) { return protojson.Marshal(m.Value) }
