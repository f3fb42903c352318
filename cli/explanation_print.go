package main

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

func (ex explanation) print(p *printer) {
	if p.format == "name" {
		for _, e := range ex.nodes {
			p.line("nodeepitaph.epitaph.dev/%s", e.Name)
		}
		printNames(p, ex.pods)
		return
	}
	var objects []runtime.Object
	for i := range ex.nodes {
		objects = append(objects, &ex.nodes[i])
	}
	for i := range ex.pods {
		objects = append(objects, &ex.pods[i])
	}
	switch {
	case p.structured():
		p.encode(struct {
			items[runtime.Object]
			LastWords []api.PodLastWords `json:"lastWords,omitempty"`
			Living    []livingPod        `json:"living,omitempty"`
		}{listOf(objects), ex.words, ex.living})
	case ex.title != "":
		ex.summarize(p)
	case len(ex.pods) > 0:
		ex.explainPod(p, ex.pods[0])
	}
	if !p.structured() {
		printLiving(p, ex.living)
	}
	if ex.note != "" {
		p.note("%s", ex.note)
	}
}

func timeAndAge(t time.Time) string {
	return onlyIf(!t.IsZero(), fmt.Sprintf("%s (%s ago)", t.Local().Format(time.DateTime), age(t)))
}

func (ex explanation) explainPod(p *printer, e api.PodEpitaph) {
	r := &e.Record
	p.line("Pod %s/%s: %s%s", e.Namespace, r.PodName, r.ReasonCode, onlyIf(r.Restart, " (a restart)"))
	p.line("  %s", r.Reason)
	p.line("")
	p.field("When", timeAndAge(r.Time.Time))
	p.field("Node", r.NodeName)
	p.field("Owner", ownerName(r.Owner))
	p.field("Ended by", r.Caller)
	p.field("Fault", string(r.Fault))
	p.field("Retryable", string(r.Retryable))
	ex.explainDetails(p, e)
	if p.wide() {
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
		p.line("")
		p.table(rows)
	}
}

func (ex explanation) explainDetails(p *printer, e api.PodEpitaph) {
	r := &e.Record
	if end := r.End; end != nil {
		p.field("Then", fmt.Sprintf("%s, %s, retryable %s. %s", end.ReasonCode, timeAndAge(end.Time.Time), end.Retryable, end.Reason))
	}
	p.field("To change", cmp.Or(r.Advice, r.GeneralAdvice()))
	if r.Facts != nil && r.Facts.Memory != nil {
		p.field("Memory", drawMemory(r.Facts.Memory))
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

func explainTimeline(p *printer, r *api.PodRecord) {
	if len(r.Timeline) > 0 {
		p.line("  Timeline:")
	}
	for _, m := range r.Timeline {
		p.line("    %s  %s", m.Time.Local().Format(time.TimeOnly), m.What)
	}
}

func workloadOf(e api.PodEpitaph) api.Workload {
	return (&api.LostPod{Namespace: e.Namespace, Name: e.Record.PodName, Owner: e.Record.Owner}).Workload()
}

// groups has a workload's deaths of one cause together, the latest first. Workloads share a group only if their latest
// deaths have the same sentence.
func (ex explanation) groups() [][]api.PodEpitaph {
	type cause struct {
		code     api.ReasonCode
		fault    api.Fault
		workload api.Workload
		sentence string
	}
	latest := map[cause]string{}
	return groupBy(ex.pods, func(e api.PodEpitaph) cause {
		own := cause{code: e.Record.ReasonCode, fault: e.Record.Fault, workload: workloadOf(e)}
		latest[own] = cmp.Or(latest[own], e.Record.Reason)
		return cause{code: own.code, fault: own.fault, sentence: latest[own]}
	})
}

// summarize explains the latest death of each group.
func (ex explanation) summarize(p *printer) {
	own := onlyIf(len(ex.nodes) > 0, plural(len(ex.nodes), "death")+" of its own, and ")
	p.line("%s: %s%s with an abnormal end or restart", ex.title, own, plural(len(ex.pods), "pod"))
	for _, e := range ex.nodes {
		explainNode(p, e)
	}
	for _, group := range ex.groups() {
		r := &group[0].Record
		most := 5
		if p.wide() {
			most = len(group)
		}
		pods := distinct(group, func(e api.PodEpitaph) string { return e.Record.PodName })
		nodes := distinct(group, func(e api.PodEpitaph) string { return e.Record.NodeName })
		p.line("")
		p.line("%s: %s, fault %s, retryable %s", r.ReasonCode, plural(len(group), "pod"), r.Fault, r.Retryable)
		owners := distinct(group, func(e api.PodEpitaph) string { return cmp.Or(ownerName(e.Record.Owner), "none") })
		p.field("Owners", joinFirst(owners, most))
		p.field("Pods", joinFirst(pods, most))
		p.field("Nodes", joinFirst(nodes, most))
		p.field("Latest", timeAndAge(r.Time.Time))
		p.field("Reason", r.Reason)
		ex.explainDetails(p, group[0])
	}
}

func explainNode(p *printer, e api.NodeEpitaph) {
	r := &e.Record
	p.line("")
	p.line("%s: %s", r.ReasonCode, r.Reason)
	p.field("When", timeAndAge(r.Time.Time))
	p.field("Kernel", r.KernelRelease)
	p.field("Function", r.Function)
	p.field("Signature", r.Signature)
	p.field("Pods lost", fmt.Sprint(r.PodCount))
	p.field("Suspects", joinFirst(distinct(r.Suspects, suspectName), len(r.Suspects)))
	p.field("Possibly", joinFirst(distinct(r.PossibleSuspects, suspectName), len(r.PossibleSuspects)))
	p.field("Outcome", string(r.Outcome)+". "+r.OutcomeReason)
	for _, pod := range r.Pods {
		p.field("Denied", onlyIf(pod.Denial != "", pod.Namespace+"/"+pod.Name+": "+pod.Denial))
	}
	p.field("Its log", onlyIf(r.KernelLog != "", "kubectl get nodeepitaph "+e.Name+" -o 'jsonpath={.record.kernelLog}'"))
	p.field("To change", onlyIf(r.Signature != "", "See whether other nodes die this way, and on which kernels: kubectl epitaph panics"))
}

func suspectName(s api.Suspect) string { return s.Namespace + "/" + s.Kind + "/" + s.Name }
