package main

import (
	"bytes"
	"strings"
	"testing"
	"unicode"

	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/yaml"

	api "epitaph.dev/epitaph/api/v1alpha1"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestNoOutputCarriesAnEscapeCode(t *testing.T) {
	const evil = "a\x1b[2J\u009b31m\x7f\r\t\u202e\U000e0001z"
	pod := api.PodEpitaph{Record: api.PodRecord{
		PodName: evil, Reason: evil, Caller: evil, Timeline: []api.Moment{{What: evil}}, Owner: &api.Owner{Name: evil},
	}}
	for _, format := range []string{"", "wide", "json", "yaml"} {
		var out bytes.Buffer
		p := &printer{out: &out, notes: &out, format: format}
		explanation{pods: []api.PodEpitaph{pod}, note: evil}.print(p)
		explanation{title: evil, pods: []api.PodEpitaph{pod}, nodes: []api.NodeEpitaph{{Record: api.NodeRecord{Reason: evil}}}}.print(p)
		new(cluster).printDeaths(p, []api.PodEpitaph{pod})
		printResponse(p, &epitaphv1.WatchResponse{
			Event: &epitaphv1.Event{Kind: &epitaphv1.Event_KernelReport{KernelReport: &epitaphv1.KernelReport{Message: evil}}},
		})
		if p.err != nil || !strings.Contains(out.String(), "[2J") || strings.ContainsFunc(out.String(), func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("-o %s: got %q and %v", format, &out, p.err)
		}
	}
}

func TestEveryCodeHasAdvice(t *testing.T) {
	for _, code := range api.ReasonCodes() {
		if (&api.PodRecord{ReasonCode: code}).GeneralAdvice() == "" {
			t.Error(code)
		}
	}
}

func TestAdviceFollowsTheBlame(t *testing.T) {
	for says, r := range map[string]api.PodRecord{
		"what kills nodes":   {ReasonCode: api.NodeKernelPanic, Fault: api.FaultUnknown, Retryable: api.RetryableFalse},
		"stopped being free": {ReasonCode: api.NodeKernelPanic, Fault: api.FaultNode, Retryable: api.RetryableFalse},
		"the pod's spec":     {ReasonCode: api.AdmissionRejected, Fault: api.FaultWorkload, Retryable: api.RetryableFalse},
		"the node's load":    {ReasonCode: api.StartError, Fault: api.FaultNode, Retryable: api.RetryableTrue},
	} {
		if got := r.GeneralAdvice(); !strings.Contains(got, says) {
			t.Errorf("%+v: got %q", r, got)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for deaths, want := range map[string]exitCode{"": 4, "true true": 0, "true unknown": 3, "unknown false true": 2, "true restart-false": 0, "restart-false": 2, "completed": 4} {
		var a explanation
		for death := range strings.FieldsSeq(deaths) {
			retryable, restart := strings.CutPrefix(death, "restart-")
			a.pods = append(a.pods, api.PodEpitaph{Record: api.PodRecord{Retryable: api.Retryable(retryable), Restart: restart, ReasonCode: api.ReasonCode(onlyIf(death == "completed", "Completed"))}})
		}
		if got := a.exitCode(); got != want {
			t.Errorf("%q: got %d, want %d", deaths, got, want)
		}
	}
}

func TestWhichJobsFailWithTheirNode(t *testing.T) {
	const ours, theirs = `{action: Ignore, onPodConditions: [{type: epitaph.dev/Retryable}]}`, `{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}`
	const strict = `{action: FailJob, onExitCodes: {operator: NotIn, values: [42]}}`
	for spec, want := range map[string]bool{
		`{}`: false, `{backoffLimit: 0}`: true, `{backoffLimitPerIndex: 0}`: true,
		`{backoffLimit: 0, podFailurePolicy: {rules: [` + theirs + `]}}`: true,
		`{backoffLimit: 0, podFailurePolicy: {rules: [` + ours + `]}}`:   false,
		`{podFailurePolicy: {rules: [` + strict + `, ` + ours + `]}}`:    true,
		`{podFailurePolicy: {rules: [` + ours + `, ` + strict + `]}}`:    false,
	} {
		var job batchv1.JobSpec
		if err := yaml.Unmarshal([]byte(spec), &job); err != nil || (failsOnNodeDeath(&job) != "") != want {
			t.Errorf("%s: got %q and %v", spec, failsOnNodeDeath(&job), err)
		}
	}
}

func TestAWrongCommandLineSaysWhatIsWanted(t *testing.T) {
	for args, want := range map[string]string{
		"why": "takes a pod's name", "why a -l b": "takes a pod's name", "list --since yesterday": "such as 90m",
		"list --code OOM": "ContainerOOM",
		"status -o xml":   "json, yaml, wide", "lsit": "Did you mean", "list --kubeconfig /not/there": "/not/there",
	} {
		root := newRoot()
		root.SetArgs(strings.Fields(args))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", args, err)
		}
	}
}
