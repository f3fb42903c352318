package output

import (
	"bytes"
	"strings"
	"testing"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func FuzzOutputFormat(f *testing.F) {
	for _, seed := range []string{"custom-columns=A:.a,B:{.items[9]}", "jsonpath={.items[?(@.a==1)]}", "jsonpath={", "custom-columns=:"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		var chosen format
		if chosen.Set(value) != nil {
			return
		}
		var out bytes.Buffer
		(&Printer{Out: &out, Format: chosen.name, columns: chosen.columns}).Encode(ListOf([]api.PodEpitaph{{Record: api.PodRecord{PodName: "a", Reason: "\x1b"}}}))
		if strings.Contains(out.String(), "\x1b") {
			t.Errorf("got %q", &out)
		}
	})
}
