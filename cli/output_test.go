package main

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

func someRecords() []api.PodEpitaph {
	record := func(name string, ran int64, team string) api.PodEpitaph {
		return api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{Name: name + "-1"}, Record: api.PodRecord{
			PodName: name, RanSeconds: ran, Reason: "\x1b", Time: metav1.NewTime(time.Now().Add(-48 * time.Hour)), Labels: map[string]string{"team": team},
		}}
	}
	return []api.PodEpitaph{record("a", 10_000_000, "blue"), record("b", 9, "red")}
}

func TestKubectlsFormats(t *testing.T) {
	for args, want := range map[string]string{
		"-oname":       "podepitaph.epitaph.dev/a-1\npodepitaph.epitaph.dev/b-1\n",
		"--no-headers": "-   a   -   -   -   -   2d\n-   b   -   -   -   -   2d\n",
		`-ojsonpath={range .items[*]}{.record.podName}{"\t"}{.record.ranSeconds}{.record.reason}{"\n"}{end}`: "a\t10000000\\x1b\nb\t9\\x1b\n",
		"-ocustom-columns=POD:.record.podName,GONE:record.none":                                              "POD   GONE\na     <none>\nb     <none>\n",
		"-ocustom-columns=TEAM:{.record.labels.team}|--no-headers":                                           "blue\nred\n",
	} {
		var out bytes.Buffer
		command := &cobra.Command{}
		command.SetOut(&out)
		addOutput(command, "name")
		if err := command.ParseFlags(strings.Split(args, "|")); err != nil {
			t.Fatal(err)
		}
		p := newPrinter(command)
		new(cluster).printDeaths(p, someRecords())
		if out.String() != want || p.err != nil {
			t.Errorf("%s: got %q, %v", args, &out, p.err)
		}
	}
}

func TestSortingAndSelecting(t *testing.T) {
	all := someRecords()
	if err := sortBy(all, ".record.ranSeconds"); err != nil || all[0].Record.PodName != "b" {
		t.Errorf("got %v, %v", all, err)
	}
	if err := sortBy(all, ".record.typo"); err == nil {
		t.Error("it sorts by a field that does not exist")
	}
	for selector, want := range map[string]string{"team=blue": "a", "team notin (blue)": "b", "": "ab", "tier=x": "No record has the label tier"} {
		var got bytes.Buffer
		matching, err := withLabels(&printer{notes: &got}, someRecords(), selector)
		for _, e := range matching {
			got.WriteString(e.Record.PodName)
		}
		if before, _, _ := strings.Cut(got.String(), "."); before != want || err != nil {
			t.Errorf("%s: got %q, %v", selector, &got, err)
		}
	}
	var week since
	if err := week.Set("1w"); err != nil || time.Since(week.Time).Round(time.Hour) != 168*time.Hour {
		t.Errorf("got %v, %v", week, err)
	}
}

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
		(&printer{out: &out, format: chosen.name, columns: chosen.columns}).encode(listOf(someRecords()))
		if strings.Contains(out.String(), "\x1b") {
			t.Errorf("got %q", &out)
		}
	})
}
