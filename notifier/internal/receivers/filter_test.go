package receivers

import (
	"strings"
	"testing"
	"testing/fstest"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

func withFilter(filter, freeRetries string) (Settings, error) {
	return All[0].Settings(fstest.MapFS{
		All[0].Name + urlKey: {Data: []byte("http://localhost")}, All[0].Name + filterKey: {Data: []byte(filter)},
		All[0].Name + freeRetriesKey: {Data: []byte(freeRetries)},
	})
}

func TestFilters(t *testing.T) {
	notices := map[rune]notice.Notice{
		'o': {Topic: notice.Topic{Namespace: "a", Code: "ContainerOOM", Fault: "Workload"}},
		'e': {Topic: notice.Topic{Namespace: "b", Code: "EvictedByAPI", Fault: "Operator"}},
		'f': {Topic: notice.Topic{Namespace: "b", Code: "EvictedByAPI", Fault: "Operator"}, IgnoredByJob: true},
		'j': {Topic: notice.Topic{Namespace: "a", Code: notice.JobFailed}},
		'n': {Topic: notice.Topic{Code: "NodeKernelPanic"}},
	}
	for _, c := range []struct{ filter, freeRetries, passes string }{
		{"", "", "oejn"},
		{"", "true", "oefjn"},
		{"namespace in (a, c)", "", "oj"},
		{"fault=Workload", "", "oj"},
		{"\ufefffault != Operator,\r\ncode notin (JobFailed)\r\n", "", "on"},
	} {
		settings, err := withFilter(c.filter, c.freeRetries)
		if err != nil {
			t.Fatal(err)
		}
		for name, n := range notices {
			if settings.Filter.Passes(n) != strings.ContainsRune(c.passes, name) {
				t.Errorf("%q is wrong about %+v", c.filter, n)
			}
		}
	}
	for filter, says := range map[string]string{"team=blue": "its keys are", "fault=workload": "one of Workload", "code in (": "no selector", "code=OOMKilled": "ContainerOOM"} {
		if _, err := withFilter(filter, ""); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v", filter, err)
		}
	}
}

func FuzzParseFilter(f *testing.F) {
	f.Add("namespace in (a,b),\nfault!=Operator")
	f.Fuzz(func(t *testing.T, text string) {
		if requirements, err := parseFilter(text); err != nil && requirements != nil {
			t.Errorf("%q gives both %v and %v", text, requirements, err)
		}
	})
}
