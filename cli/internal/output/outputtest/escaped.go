// Package outputtest checks what a command prints.
package outputtest

import (
	"bytes"
	"strings"
	"testing"
	"unicode"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/cli/internal/output"
)

// DemandEscaped has hostile text printed in each format, alone or in a record. It must show, and only as text.
func DemandEscaped(t *testing.T, show func(p *output.Printer, evil string, record api.PodEpitaph)) {
	t.Helper()
	const evil = "a\x1b[2J\u009b31m\x7f\r\t\u202e\U000e0001z"
	record := api.PodEpitaph{Record: api.PodRecord{
		PodName: evil, Reason: evil, Caller: evil, Timeline: []api.Moment{{What: evil}}, Owner: &api.Owner{Name: evil},
	}}
	unprintable := func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }
	for _, format := range []string{"", "wide", "json", "yaml"} {
		var out bytes.Buffer
		p := &output.Printer{Out: &out, Notes: &out, Format: format}
		show(p, evil, record)
		if p.Err != nil || !strings.Contains(out.String(), "[2J") || strings.ContainsFunc(out.String(), unprintable) {
			t.Errorf("-o %s: got %q and %v", format, &out, p.Err)
		}
	}
}
