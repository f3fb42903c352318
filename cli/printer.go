package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"epitaph.dev/epitaph/internal/text"
)

// format is the value of -o.
type format struct{ value, other string }

func (f *format) String() string { return f.value }
func (f *format) Type() string   { return "string" }

func (f *format) Set(value string) error {
	if !slices.Contains([]string{"json", "yaml", f.other}, value) {
		return fmt.Errorf("want json, yaml or %s", f.other)
	}
	f.value = value
	return nil
}

func addOutput(command *cobra.Command, other string) {
	command.Flags().VarP(&format{other: other}, "output", "o", "json, yaml or "+other)
	completeFlag(command, "output", choices("json", "yaml", other))
}

// printer is the only way to the terminal, and lets nothing through that is not printable.
type printer struct {
	out, notes io.Writer
	format     string
	// err is the first failure to write.
	err error
}

func newPrinter(command *cobra.Command) *printer {
	p := &printer{out: command.OutOrStdout(), notes: command.ErrOrStderr()}
	if flag := command.Flag("output"); flag != nil {
		p.format = flag.Value.String()
	}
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
		var cells []string
		for i, cell := range row {
			if heading := rows[0][i]; heading != "" && (p.wide() || heading[0] != '+') {
				if n == 0 {
					cell = strings.TrimPrefix(cell, "+")
				}
				cells = append(cells, text.Escape(cmp.Or(cell, "-")))
			}
		}
		_, _ = fmt.Fprintln(aligned, strings.Join(cells, "\t")) // to memory
	}
	_ = aligned.Flush()
	p.write(out.Bytes())
}

// data prints a value, and returns true, if -o asks for JSON or YAML.
func (p *printer) data(value any) bool {
	if p.format != "json" && p.format != "yaml" {
		return false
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
	return true
}

// escapeUnicode is for what JSON and YAML let through in strings, such as the 8-bit controls.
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

// message is a protobuf message in its own JSON.
type message[T proto.Message] struct{ Value T }

func (m message[T]) MarshalJSON() ([]byte, error) { return protojson.Marshal(m.Value) }

func age(t time.Time) string { return duration.HumanDuration(max(time.Since(t), 0)) }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// some names the first few.
func some(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// when returns a text only where a condition holds.
func when(condition bool, s string) string {
	if condition {
		return s
	}
	return ""
}

// groupBy puts the largest group first, and otherwise keeps the order.
func groupBy[T any, K comparable](all []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, item := range all {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	slices.SortStableFunc(groups, func(a, b []T) int { return cmp.Compare(len(b), len(a)) })
	return groups
}

// distinct lists one field of some items, without repeats.
func distinct[T any](all []T, field func(T) string) (values []string) {
	for _, group := range groupBy(all, field) {
		values = append(values, field(group[0]))
	}
	return values
}
