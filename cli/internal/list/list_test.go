package list

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
	"epitaph.dev/epitaph/cli/internal/output/outputtest"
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
		output.AddOutput(command, "name")
		if err := command.ParseFlags(strings.Split(args, "|")); err != nil {
			t.Fatal(err)
		}
		p := output.NewPrinter(command)
		printDeaths(new(kube.Cluster), p, someRecords(), history.LastWords{})
		if out.String() != want || p.Err != nil {
			t.Errorf("%s: got %q, %v", args, &out, p.Err)
		}
	}
}

func TestSortingAndSelecting(t *testing.T) {
	all := someRecords()
	if err := output.SortBy(all, ".record.ranSeconds"); err != nil || all[0].Record.PodName != "b" {
		t.Errorf("got %v, %v", all, err)
	}
	if err := output.SortBy(all, ".record.typo"); err == nil {
		t.Error("it sorts by a field that does not exist")
	}
	for selector, want := range map[string]string{"team=blue": "a", "team notin (blue)": "b", "": "ab", "tier=x": "No record has the label tier"} {
		var got bytes.Buffer
		matching, err := history.WithLabels(&output.Printer{Notes: &got}, someRecords(), selector)
		for _, e := range matching {
			got.WriteString(e.Record.PodName)
		}
		if before, _, _ := strings.Cut(got.String(), "."); before != want || err != nil {
			t.Errorf("%s: got %q, %v", selector, &got, err)
		}
	}
	var week history.Since
	if err := week.Set("1w"); err != nil || time.Since(week.Time).Round(time.Hour) != 168*time.Hour {
		t.Errorf("got %v, %v", week, err)
	}
}

func TestAListCarriesNoEscapeCode(t *testing.T) {
	outputtest.DemandEscaped(t, func(p *output.Printer, _ string, pod api.PodEpitaph) {
		printDeaths(new(kube.Cluster), p, []api.PodEpitaph{pod}, history.LastWords{})
	})
}
