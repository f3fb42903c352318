package output

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"

	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/cmdline"
)

// format is the value of -o. others are the formats that the command offers besides those that are made from its JSON.
type format struct {
	name    string
	columns []column
	others  []string
}

type column struct {
	heading string
	path    *jsonpath.JSONPath
}

func (f *format) String() string { return f.name }
func (f *format) Type() string   { return "string" }

func (f *format) offered() []string {
	return slices.Concat([]string{"json", "yaml"}, f.others, []string{"jsonpath=", "custom-columns="})
}

func (f *format) Set(value string) (err error) {
	name, argument, _ := strings.Cut(value, "=")
	f.name, f.columns = name, nil
	switch {
	case name == "jsonpath":
		path, err := parsePath(argument)
		f.columns = []column{{path: path}}
		return err
	case name == "custom-columns":
		f.columns, err = parseColumns(argument)
		return err
	case !slices.Contains(f.offered(), value):
		return errors.New("want one of " + strings.Join(f.offered(), ", "))
	}
	return nil
}

// AddOutput adds the flag -o, with kubectl's usual formats and any others.
func AddOutput(command *cobra.Command, others ...string) {
	f := &format{others: others}
	command.Flags().VarP(f, "output", "o", "one of "+strings.Join(f.offered(), ", "))
	command.Flags().Bool("no-headers", false, "leave out the headings of tables")
	cmdline.CompleteFlag(command, "output", cmdline.Choices(f.offered()...))
}

// parsePath takes a template or, as kubectl does, a bare path such as .record.podName.
func parsePath(template string) (*jsonpath.JSONPath, error) {
	if template == "" {
		return nil, errors.New("want a path, such as {.items[*].record.podName}")
	}
	if !strings.Contains(template, "{") {
		template = "{." + strings.TrimPrefix(template, ".") + "}"
	}
	path := jsonpath.New("path").AllowMissingKeys(true)
	return path, path.Parse(template)
}

func parseColumns(spec string) (columns []column, err error) {
	for part := range strings.SplitSeq(spec, ",") {
		heading, template, _ := strings.Cut(part, ":")
		if heading == "" || template == "" {
			return nil, errors.New("want HEADING:PATH for each column, such as POD:.record.podName,CODE:.record.reasonCode")
		}
		path, err := parsePath(template)
		if err != nil {
			return nil, err
		}
		columns = append(columns, column{heading, path})
	}
	return columns, nil
}

// asJSON returns the maps and slices that paths are followed in. Whole numbers stay whole.
func asJSON(value any) (decoded any, err error) {
	encoded, err := json.Marshal(value)
	if err == nil {
		err = utiljson.Unmarshal(encoded, &decoded)
	}
	return decoded, err
}

// find returns what a path leads to.
func find(path *jsonpath.JSONPath, in any) (found []any, err error) {
	results, err := path.FindResults(in)
	for _, value := range slices.Concat(results...) {
		found = append(found, value.Interface())
	}
	return found, err
}

// pick prints -o jsonpath or -o custom-columns. The second has a row for each of a list's items.
func (p *Printer) pick(value any) error {
	decoded, err := asJSON(value)
	if err != nil {
		return err
	}
	if p.Format == "jsonpath" {
		var out bytes.Buffer
		err := p.columns[0].path.Execute(&out, decoded)
		p.Write([]byte(escapeKeepingLayout(out.String())))
		return err
	}
	object, _ := decoded.(map[string]any)
	all, isList := object["items"].([]any)
	if !isList {
		all = []any{decoded}
	}
	rows := make([][]string, 1+len(all))
	for _, c := range p.columns {
		rows[0] = append(rows[0], c.heading)
		for i, item := range all {
			found, err := find(c.path, item)
			if err != nil {
				return err
			}
			var cell []string
			for _, one := range found {
				cell = append(cell, fmt.Sprint(one))
			}
			rows[i+1] = append(rows[i+1], cmp.Or(strings.Join(cell, ","), "<none>"))
		}
	}
	p.Table(rows)
	return nil
}

// escapeKeepingLayout leaves the line ends and tabs that a template asks for.
func escapeKeepingLayout(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j := range cells {
			cells[j] = text.Escape(cells[j])
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}
