package why

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/output"
)

func (ex explanation) print(p *output.Printer) {
	if p.Format == "name" {
		for _, e := range ex.nodes {
			p.Line("nodeepitaph.epitaph.dev/%s", e.Name)
		}
		history.PrintNames(p, ex.pods)
		return
	}
	var objects []runtime.Object
	for i := range ex.nodes {
		ex.nodes[i].ManagedFields = nil
		objects = append(objects, &ex.nodes[i])
	}
	for i := range ex.pods {
		ex.pods[i].ManagedFields = nil
		objects = append(objects, &ex.pods[i])
	}
	for i := range ex.words.Found {
		ex.words.Found[i].ManagedFields = nil
	}
	switch {
	case p.Structured():
		p.Encode(struct {
			output.Items[runtime.Object]
			LastWords []api.PodLastWords `json:"lastWords,omitempty"`
			Living    []livingPod        `json:"living,omitempty"`
			Outcome   *outcome           `json:"outcome,omitempty"`
			Incident  *incident          `json:"incident,omitempty"`
			Change    *change            `json:"change,omitempty"`
			Groups    []group            `json:"groups,omitempty"`
			Resizes   []resize           `json:"resizes,omitempty"`
		}{output.ListOf(objects), ex.words.Found, ex.living, ex.outcome, ex.incident, ex.change, ex.describeGroups(), ex.resizes})
	case ex.title != "":
		ex.summarize(p)
	case len(ex.pods) > 0:
		ex.explainPod(p, ex.pods[0])
	}
	if !p.Structured() {
		for _, r := range ex.resizes[:min(len(ex.resizes), maxResizes)] {
			r.print(p)
		}
		printLiving(p, ex.living)
	}
	if ex.note != "" {
		p.Note("%s", ex.note)
	}
}

func timeAndAge(t time.Time) string {
	return output.OnlyIf(!t.IsZero(), fmt.Sprintf("%s (%s ago)", t.Local().Format(time.DateTime), output.Age(t)))
}

func (ex explanation) explainPod(p *output.Printer, e api.PodEpitaph) {
	r := &e.Record
	p.Line("Pod %s/%s: %s%s", e.Namespace, r.PodName, r.ReasonCode, output.OnlyIf(r.Restart, " (a restart)"))
	if headline := ex.words.Headline(&e); headline != "" {
		p.Line("  %s", headline)
	}
	p.Line("  %s", r.Reason)
	p.Line("")
	p.Field("When", timeAndAge(r.Time.Time))
	p.Field("Node", r.NodeName)
	p.Field("Owner", history.OwnerName(r.Owner))
	p.Field("Ended by", r.Caller)
	p.Field("Fault", string(r.Fault))
	p.Field("Retryable", string(r.Retryable))
	ex.explainDetails(p, e)
	if p.Wide() {
		rows := [][]string{{"CONTAINER", "RUN", "ENDED", "EXIT", "SIGNAL", "CODE"}}
		for _, container := range r.Containers {
			for _, run := range container.Attempts {
				row := []string{container.Name, run.ID, "", "", run.Signal, string(run.ReasonCode)}
				if run.Finished != nil {
					row[2] = timeAndAge(run.Finished.Time)
				}
				if run.ExitCode != nil {
					row[3] = fmt.Sprint(*run.ExitCode)
				}
				rows = append(rows, row)
			}
		}
		p.Line("")
		p.Table(rows)
	}
}

func (ex explanation) explainDetails(p *output.Printer, e api.PodEpitaph) {
	r := &e.Record
	if end := r.End; end != nil {
		p.Field("Then", fmt.Sprintf("%s, %s, retryable %s. %s", end.ReasonCode, timeAndAge(end.Time.Time), end.Retryable, end.Reason))
	}
	p.Field("Peer", ex.peers[peerOf(r)])
	if retried := ex.outcome.is(succeeded) && r.Retryable == api.RetryableTrue; !retried {
		p.Field("To change", cmp.Or(r.Advice, r.GeneralAdvice()))
	}
	if r.Facts != nil && r.Facts.Memory != nil {
		p.Field("Memory", drawMemory(r.Facts.Memory))
	}
	explainTimeline(p, r)
	ex.printLastWords(p, e)
}

// drawMemory draws a container's use over its life, with its limit as the full height. The last bar is the kill.
func drawMemory(use *api.MemoryUse) string {
	if len(use.Samples) == 0 || use.LimitBytes <= 0 {
		return ""
	}
	bars := []rune("▁▂▃▄▅▆▇█")
	top := len(bars) - 1
	var chart []rune
	for _, bytes := range use.Samples {
		height := int(math.Round(float64(top) * float64(bytes) / float64(use.LimitBytes)))
		chart = append(chart, bars[min(max(height, 0), top)])
	}
	life := time.Duration(use.StepSeconds) * time.Second * time.Duration(len(use.Samples))
	return fmt.Sprintf("%s%c  over %s, from %s to the limit of %s",
		string(chart), bars[top], text.Duration(life), text.Bytes(use.Samples[0]), text.Bytes(use.LimitBytes))
}

func explainTimeline(p *output.Printer, r *api.PodRecord) {
	if len(r.Timeline) > 0 {
		p.Line("  Timeline:")
	}
	for _, m := range r.Timeline {
		p.Line("    %s  %s", m.Time.Local().Format(time.TimeOnly), m.What)
	}
}

// summarize explains the latest death of each group.
func (ex explanation) summarize(p *output.Printer) {
	if ex.outcome != nil {
		ex.printOutcome(p)
	}
	if ex.kind == "Node" {
		p.Line("%s", ex.nodeOutcome())
	}
	if ex.incident != nil {
		ex.incident.print(p)
	}
	if ex.change != nil {
		ex.change.print(p)
	}
	own := output.OnlyIf(len(ex.nodes) > 0, output.Plural(len(ex.nodes), "death")+" of its own, and ")
	p.Line("%s: %s%s with an abnormal end or restart", ex.title, own, output.Plural(len(ex.pods), "pod"))
	for _, e := range ex.nodes {
		explainNode(p, e)
	}
	for _, group := range ex.groups() {
		r := &group[0].Record
		most := 5
		if p.Wide() {
			most = len(group)
		}
		pods := output.Distinct(group, func(e api.PodEpitaph) string { return e.Record.PodName })
		nodes := output.Distinct(group, func(e api.PodEpitaph) string { return e.Record.NodeName })
		p.Line("")
		title := string(r.ReasonCode)
		if first := r.Follows(); first != nil {
			title = "Followed " + first.ReasonCode
		}
		p.Line("%s: %s, fault %s, retryable %s", title, output.Plural(len(group), "pod"), r.Fault, r.Retryable)
		p.Field("Error", ex.words.Headline(&group[0]))
		owners := output.Distinct(group, func(e api.PodEpitaph) string { return cmp.Or(history.OwnerName(e.Record.Owner), "none") })
		p.Field("Owners", output.JoinFirst(owners, most))
		p.Field("Pods", output.JoinFirst(pods, most))
		p.Field("Nodes", output.JoinFirst(nodes, most))
		p.Field("Latest", timeAndAge(r.Time.Time))
		p.Field("Reason", r.Reason)
		ex.explainDetails(p, group[0])
	}
}

// nodeOutcome says whether the node itself died.
func (ex explanation) nodeOutcome() string {
	if ex.nodesHidden {
		return "Whether " + ex.title + " died is not shown."
	}
	for _, e := range ex.nodes {
		if !e.Record.Withdrawn() {
			return fmt.Sprintf("%s died%s: %s.", ex.title, ago(&e.Record.Time), e.Record.ReasonCode)
		}
	}
	return ex.title + " has no death of its own on record."
}

func explainNode(p *output.Printer, e api.NodeEpitaph) {
	r := &e.Record
	p.Line("")
	p.Line("%s: %s", r.ReasonCode, r.Reason)
	p.Field("When", timeAndAge(r.Time.Time))
	p.Field("Kernel", r.KernelRelease)
	p.Field("Function", r.Function)
	p.Field("Signature", r.Signature)
	p.Field("Pods lost", fmt.Sprint(r.PodCount))
	p.Field("Suspects", output.JoinFirst(output.Distinct(r.Suspects, history.SuspectName), len(r.Suspects)))
	p.Field("Possibly", output.JoinFirst(output.Distinct(r.PossibleSuspects, history.SuspectName), len(r.PossibleSuspects)))
	p.Field("Outcome", string(r.Outcome)+". "+r.OutcomeReason)
	for _, pod := range r.Pods {
		p.Field("Denied", output.OnlyIf(pod.Denial != "", pod.Namespace+"/"+pod.Name+": "+pod.Denial))
	}
	p.Field("Its log", output.OnlyIf(r.KernelLog != "", "kubectl get nodeepitaph "+e.Name+" -o 'jsonpath={.record.kernelLog}'"))
	p.Field("To change", output.OnlyIf(r.Signature != "", "See whether other nodes die this way, and on which kernels: kubectl epitaph panics"))
}
