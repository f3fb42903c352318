package why

import (
	"cmp"
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

const maxRuns = 10

// run is one of a CronJob's Jobs.
type run struct {
	Name    string      `json:"name"`
	Started metav1.Time `json:"started"`
	State   state       `json:"state"`
	// Reason is the Job's own, and ReasonCode that of its latest death's first failure.
	Reason     string         `json:"reason,omitempty"`
	ReasonCode api.ReasonCode `json:"reasonCode,omitempty"`
}

// children are those that the user may list.
func children(ctx context.Context, c *kube.Cluster, owner metav1.Object, groupVersion, resource string) (own []*unstructured.Unstructured) {
	_ = kube.EachItem(ctx, c, groupVersion, c.Namespace, resource, metav1.ListOptions{}, func(object unstructured.Unstructured) error {
		if metav1.IsControlledBy(&object, owner) {
			own = append(own, &object)
		}
		return nil
	})
	return own
}

// field is the zero value where an object has no such thing at that path.
func field[T any](object *unstructured.Unstructured, path ...string) (value T) {
	content, _, _ := unstructured.NestedMap(object.Object, path...)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &value) // the API server has checked it
	return value
}

// addRuns takes the Jobs that exist, and those that only records still name.
func (ex *explanation) addRuns(ctx context.Context, c *kube.Cluster, cron *unstructured.Unstructured) {
	var runs []run
	for _, job := range children(ctx, c, cron, "batch/v1", "jobs") {
		o := outcomeOf(job)
		runs = append(runs, run{Name: job.GetName(), Started: job.GetCreationTimestamp(), State: o.State, Reason: output.OnlyIf(o.is(failed), o.Reason)})
	}
	for _, e := range ex.pods {
		r := &e.Record
		if r.Controller == nil {
			continue
		}
		i := slices.IndexFunc(runs, func(known run) bool { return known.Name == r.Controller.Name })
		if i < 0 {
			i = len(runs)
			runs = append(runs, run{Name: r.Controller.Name, Started: ptr.Deref(r.Started, r.Time), State: gone})
		}
		code, _ := r.Origin()
		runs[i].ReasonCode = cmp.Or(runs[i].ReasonCode, code)
	}
	slices.SortStableFunc(runs, func(a, b run) int { return b.Started.Compare(a.Started.Time) })
	ex.outcome.Runs = runs[:min(len(runs), maxRuns)]
	last, _, _ := unstructured.NestedString(cron.Object, "status", "lastSuccessfulTime")
	if at, err := time.Parse(time.RFC3339, last); err == nil {
		ex.outcome.LastSuccess = &metav1.Time{Time: at}
	}
}

func printRuns(p *output.Printer, runs []run) {
	if len(runs) == 0 {
		return
	}
	rows := [][]string{{"RUN", "AGE", "STATE", "REASON", "DEATH"}}
	for _, r := range runs {
		rows = append(rows, []string{r.Name, output.Age(r.Started.Time), string(r.State), r.Reason, string(r.ReasonCode)})
	}
	p.Line("")
	p.Table(rows)
	p.Line("")
}
