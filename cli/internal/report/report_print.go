package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"epitaph.dev/epitaph/internal/report"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/output"
)

// bar is a space for nothing, since a table puts a dash in an empty cell.
func bar(value, most int) string {
	const width = 20
	if value == 0 {
		return " "
	}
	return strings.Repeat("█", max(width*value/most, 1))
}

func sumCells(s report.Sum) []string {
	return []string{fmt.Sprint(s.Deaths), report.Hours(s.CPUHours), report.Hours(s.MemoryGiBHours), report.Hours(s.GPUHours)}
}

var sumHeadings = []string{"DEATHS", "CPU HOURS", "GIB HOURS", "GPU HOURS"}

func row(first, sums []string, last ...string) []string { return slices.Concat(first, sums, last) }

func printReport(p *output.Printer, r report.Report) {
	p.Line("%s in %s, from %s", output.Plural(r.Total.Deaths, "death"), r.Scope(), r.Period())
	for _, sentence := range r.Incomplete {
		p.Line("%s", sentence)
	}
	p.Line("%s", r.Comparison())
	if r.Total.Deaths == 0 {
		return
	}
	share := report.Percent(float64(r.Platform.Deaths), float64(r.Total.Deaths))
	p.Line("")
	p.Table([][]string{
		row([]string{"FAULT"}, sumHeadings),
		row([]string{"Any"}, sumCells(r.Total)),
		row([]string{"The platform's (" + share + ")"}, sumCells(r.Platform)),
	})

	rows := [][]string{row([]string{"CODE", "FAULT"}, sumHeadings, " ")}
	for _, c := range r.Causes {
		rows = append(rows, row([]string{string(c.ReasonCode), string(c.Fault)}, sumCells(c.Sum), bar(c.Deaths, r.Causes[0].Deaths)))
	}
	p.Line("")
	p.Table(rows)

	rows = [][]string{{cmp.Or(output.OnlyIf(r.Step() == "day", "DAY"), "FROM (UTC)"), "DEATHS", "THE PLATFORM'S", " "}}
	for _, point := range r.Trend {
		rows = append(rows, []string{r.Name(point), fmt.Sprint(point.Deaths), fmt.Sprint(point.PlatformDeaths), bar(point.Deaths, r.Highest())})
	}
	p.Line("")
	p.Table(rows)

	printGroups(p, r)
	printWorst(p, r)
	printDeadlyNodes(p, r.Nodes)
	p.Line("")
	p.Line("The platform is a node, a neighbor or an operator.")
	p.Line("%s", report.HoursExplained)
}

// changeHeading leaves the column out where the period before is not known.
func changeHeading(r report.Report) string { return output.OnlyIf(r.Before != nil, "CHANGE") }

func printGroups(p *output.Printer, r report.Report) {
	if r.Label == "" {
		return
	}
	rows := [][]string{row([]string{strings.ToUpper(r.Label)}, sumHeadings, "THE PLATFORM'S", changeHeading(r))}
	for _, g := range r.Groups {
		rows = append(rows, row([]string{g.Value}, sumCells(g.Total), fmt.Sprint(g.Platform.Deaths), r.Change(g.Total.Deaths, g.DeathsBefore)))
	}
	p.Line("")
	p.Table(rows)
}

func printWorst(p *output.Printer, r report.Report) {
	worst := r.Workloads
	if !p.Wide() && len(worst) > report.WorstWorkloads {
		p.Note("These are the worst %d of %d workloads; -o wide shows all.", report.WorstWorkloads, len(worst))
		worst = worst[:report.WorstWorkloads]
	}
	const errorWidth = 60
	hasHeadline := func(f report.Failure) bool { return f.Headline != "" }
	showsOne := func(w report.Workload) bool {
		return hasHeadline(w.Failure) || slices.ContainsFunc(w.Others, hasHeadline)
	}
	errors := output.OnlyIf(slices.ContainsFunc(worst, showsOne), "ERROR")
	rows := [][]string{row([]string{output.OnlyIf(r.Namespace == "", "NAMESPACE"), "WORKLOAD"}, sumHeadings, changeHeading(r), "MOSTLY", errors, "TO CHANGE")}
	for _, w := range worst {
		names := []string{w.Namespace, w.Kind + "/" + w.Name}
		rows = append(rows, row(names, sumCells(w.Sum), r.Change(w.Deaths, w.DeathsBefore), string(w.ReasonCode), text.Clean(w.Headline, errorWidth), w.Advice))
		for _, f := range w.Others {
			counts := []string{fmt.Sprint("of them ", f.Count), " ", " ", " ", " "}
			rows = append(rows, row([]string{" ", " "}, counts, string(f.ReasonCode), text.Clean(f.Headline, errorWidth), f.Advice))
		}
	}
	p.Line("")
	p.Table(rows)
}

func printDeadlyNodes(p *output.Printer, nodes []report.Node) {
	if len(nodes) == 0 {
		return
	}
	rows := [][]string{{"NODE", "PODS THAT DIED", "ITS SHARE EXPLAINS"}}
	for _, node := range nodes {
		rows = append(rows, []string{node.Name, fmt.Sprint(node.Pods), fmt.Sprintf("%.1f", node.Expected)})
	}
	p.Line("")
	p.Table(rows)
}
