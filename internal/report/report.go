// Package report adds up the records of pods' deaths.
package report

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"
)

// maxFailures bounds those of one workload.
const maxFailures = 5

// Report covers one period.
type Report struct {
	Cluster string `json:"cluster,omitempty"`
	// Namespace is empty for the whole cluster.
	Namespace string    `json:"namespace,omitempty"`
	Since     time.Time `json:"since"`
	Until     time.Time `json:"until"`
	// Incomplete says what is missing, as where the records do not reach back to Since.
	Incomplete []string `json:"incomplete,omitempty"`
	Total      Sum      `json:"total"`
	// Range is nil where the records tell exactly how many of their deaths belong in the report.
	Range *Range `json:"range,omitempty"`
	// Platform is the part that was the fault of a node, a neighbor or an operator.
	Platform  Sum        `json:"platform"`
	Causes    []Cause    `json:"causes"`
	Workloads []Workload `json:"workloads"`
	Days      []Day      `json:"days"`
	Nodes     []Node     `json:"nodes"`
	// Trend has a point for each step of the period.
	Trend       []Point `json:"trend"`
	StepSeconds int64   `json:"stepSeconds"`
	// Before is for as long a period just before this one. It is nil where the records do not reach back that far.
	Before *Totals `json:"before,omitempty"`
	// Groups are by the values of Label, if one was asked for.
	Label  string  `json:"label,omitempty"`
	Groups []Group `json:"groups,omitempty"`
}

// Range bounds a number of deaths.
type Range struct {
	Least int `json:"least"`
	Most  int `json:"most"`
}

// Sum is a number of deaths, and the work that was lost in them: requests times the time run.
type Sum struct {
	Deaths         int     `json:"deaths"`
	CPUHours       float64 `json:"cpuHours"`
	MemoryGiBHours float64 `json:"memoryGiBHours"`
	GPUHours       float64 `json:"gpuHours"`
}

func (s *Sum) add(more Sum) {
	s.Deaths += more.Deaths
	s.CPUHours += more.CPUHours
	s.MemoryGiBHours += more.MemoryGiBHours
	s.GPUHours += more.GPUHours
}

// Cause is a reason code with a fault.
type Cause struct {
	ReasonCode api.ReasonCode `json:"reasonCode"`
	Fault      api.Fault      `json:"fault"`
	Sum
}

// Workload has its commonest failure, and the others after that.
type Workload struct {
	api.Workload
	Sum
	Failure
	Others []Failure `json:"others,omitempty"`
	// DeathsBefore counts only where the report has Before.
	DeathsBefore int `json:"deathsBefore,omitempty"`
}

// Failure is one cause with one error, with the sentence and the advice of its latest death. Followers count under their first failure.
type Failure struct {
	ReasonCode  api.ReasonCode `json:"reasonCode"`
	Fingerprint string         `json:"fingerprint,omitempty"`
	// Count is its share of the workload's deaths.
	Count  int    `json:"count"`
	Reason string `json:"reason,omitempty"`
	Advice string `json:"advice"`
	// Latest is the record that those are from, or nil. Headline is for the caller to read from its last words.
	Latest   *api.PodEpitaph `json:"-"`
	Headline string          `json:"headline,omitempty"`
}

// Input is what a report is made from.
type Input struct {
	Namespace    string
	Since, Until time.Time
	// Records are all of each namespace, since one may count the deaths of another.
	Records []api.PodEpitaph
	// Selector is on the pods' kept labels. It may be nil.
	Selector labels.Selector
	// Label, if set, is the kept label to group by.
	Label string
	// Counts says whether deaths with this fault are wanted.
	Counts func(api.Fault) bool
	// Pods are those that exist.
	Pods []Placement
}

// deaths are a span, and the record that has it.
type deaths struct {
	tally.Span
	of *api.PodEpitaph
	// trimmed says that they are not those of the record's own pod.
	trimmed     bool
	fingerprint string
}

func (d deaths) workload() api.Workload {
	return (&api.LostPod{Namespace: d.of.Namespace, Name: d.of.Record.PodName, Owner: d.of.Record.Owner}).Workload()
}

func (d deaths) platformsFault() bool {
	return d.Fault == api.FaultNode || d.Fault == api.FaultNeighbor || d.Fault == api.FaultOperator
}

// services lose no work when a pod ends, however long it has run.
var services = []string{"Deployment", "ReplicaSet", "ReplicationController", "Rollout", "StatefulSet", "DaemonSet", "Node"}

func (d deaths) sum() Sum {
	sum := Sum{Deaths: int(d.Count)}
	if d.ReasonCode == api.Completed || slices.Contains(services, d.workload().Kind) {
		return sum
	}
	hours := float64(d.RanSeconds) / 3600
	for name, request := range d.Requests {
		used := request.AsApproximateFloat64() * hours
		switch {
		case name == corev1.ResourceCPU:
			sum.CPUHours += used
		case name == corev1.ResourceMemory:
			sum.MemoryGiBHours += used / (1 << 30)
		case strings.HasSuffix(string(name), "/gpu") || name == "gpu.intel.com/i915":
			sum.GPUHours += used
		}
	}
	return sum
}

// Totals are those of some deaths, and of the part that was the platform's fault.
type Totals struct {
	Total    Sum `json:"total"`
	Platform Sum `json:"platform"`
}

func totalsOf(all []deaths) (t Totals) {
	for _, d := range all {
		t.Total.add(d.sum())
		if d.platformsFault() {
			t.Platform.add(d.sum())
		}
	}
	return t
}

// Make adds everything up.
func Make(in Input) Report {
	found := in.collect()
	all := found.deaths
	totals := totalsOf(all)
	step := stepFor(in.Until.Sub(in.Since))
	r := Report{
		Namespace: in.Namespace, Since: in.Since, Until: in.Until, Total: totals.Total, Platform: totals.Platform, Range: found.bounds(),
		Causes: byCause(all), Workloads: byWorkload(all), Nodes: deadlyNodes(all, in.Pods),
		Days: byDay(all, in.Since, in.Until), Trend: trend(all, in.Since, in.Until, step), StepSeconds: int64(step.Seconds()),
		Incomplete: append(missing(in.Records, in.Since, in.Until), found.doubts()...),
	}
	before, known := in.before()
	if known {
		r.compareWith(before)
	}
	if in.Label != "" {
		r.Label = in.Label
		r.Groups = byLabel(in.Label, all, before)
	}
	return r
}

// byCause puts the commonest first.
func byCause(all []deaths) []Cause {
	sums := map[Cause]Sum{}
	for _, d := range all {
		key := Cause{ReasonCode: d.ReasonCode, Fault: d.Fault}
		sum := sums[key]
		sum.add(d.sum())
		sums[key] = sum
	}
	causes := []Cause{}
	for cause, sum := range sums {
		cause.Sum = sum
		causes = append(causes, cause)
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(b.Deaths, a.Deaths), cmp.Compare(a.ReasonCode, b.ReasonCode), cmp.Compare(a.Fault, b.Fault))
	})
	return causes
}

// byWorkload puts the one with the most deaths first.
func byWorkload(all []deaths) []Workload {
	groups := map[api.Workload][]deaths{}
	for _, d := range all {
		groups[d.workload()] = append(groups[d.workload()], d)
	}
	workloads := []Workload{}
	for _, group := range groups {
		workloads = append(workloads, describe(group))
	}
	slices.SortFunc(workloads, func(a, b Workload) int {
		return cmp.Or(cmp.Compare(b.Deaths, a.Deaths), cmp.Compare(b.CPUHours, a.CPUHours),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	return workloads
}

func describe(group []deaths) Workload {
	type kind struct {
		code        api.ReasonCode
		fault       api.Fault
		fingerprint string
	}
	w := Workload{Workload: group[0].workload()}
	byKind := map[kind]*Failure{}
	for _, d := range group {
		w.Sum.add(d.sum())
		key := kind{d.ReasonCode, d.Fault, d.fingerprint}
		if byKind[key] == nil {
			general := api.PodRecord{ReasonCode: d.ReasonCode, Fault: d.Fault}
			byKind[key] = &Failure{ReasonCode: d.ReasonCode, Fingerprint: d.fingerprint, Advice: general.GeneralAdvice()}
		}
		byKind[key].add(d)
	}
	var failures []Failure
	for _, failure := range byKind {
		failures = append(failures, *failure)
	}
	slices.SortFunc(failures, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ReasonCode, b.ReasonCode), cmp.Compare(a.Fingerprint, b.Fingerprint), cmp.Compare(a.Advice, b.Advice))
	})
	w.Failure = failures[0]
	w.Others = failures[1:min(len(failures), maxFailures)]
	return w
}

func (f *Failure) add(d deaths) {
	f.Count += int(d.Count)
	r := &d.of.Record
	if r.ReasonCode == d.ReasonCode && r.Fault == d.Fault && r.Follows() == nil && (f.Latest == nil || r.Time.After(f.Latest.Record.Time.Time)) {
		f.Latest = d.of
		f.Reason = r.Reason
		f.Advice = cmp.Or(r.Advice, r.GeneralAdvice())
	}
}
