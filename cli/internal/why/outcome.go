package why

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/text"

	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// state is how an owner stands.
type state string

const (
	running   state = "Running"
	suspended state = "Suspended"
	failed    state = "Failed"
	succeeded state = "Succeeded"
	gone      state = "Gone"
	// unread is an owner that the user may not read, or that has no namespace here.
	unread state = "Unknown"
)

// outcome is how an owner stands, by its own status.
type outcome struct {
	State   state        `json:"state"`
	Reason  string       `json:"reason,omitempty"`
	Message string       `json:"message,omitempty"`
	Time    *metav1.Time `json:"time,omitempty"`
	// Retries is how many of its pods died on the way to its success.
	Retries int `json:"retries,omitempty"`
	// Obstacle keeps it from making pods.
	Obstacle *api.Obstacle `json:"obstacle,omitempty"`
	// These two are a CronJob's. Runs has the latest first.
	Runs        []run        `json:"runs,omitempty"`
	LastSuccess *metav1.Time `json:"lastSuccess,omitempty"`
}

func (o *outcome) is(states ...state) bool { return o != nil && slices.Contains(states, o.State) }

// endings has the words of conditions and phases with which controllers say that their work is over, or held.
var endings = map[string]state{
	"Failed": failed, "FailureTarget": failed, "Error": failed,
	"Complete": succeeded, "Completed": succeeded, "Succeeded": succeeded, "SuccessCriteriaMet": succeeded,
	"Suspended": suspended,
}

// outcomeOf goes by the conventions that owners of most kinds follow.
func outcomeOf(owner *unstructured.Unstructured) *outcome {
	o := &outcome{State: running}
	if phase, _, _ := unstructured.NestedString(owner.Object, "status", "phase"); endings[phase] != "" {
		o.State = endings[phase]
		o.Message, _, _ = unstructured.NestedString(owner.Object, "status", "message")
	}
	if held, _, _ := unstructured.NestedBool(owner.Object, "spec", "suspend"); held && o.State == running {
		o.State = suspended
	}
	conditions, _, _ := unstructured.NestedSlice(owner.Object, "status", "conditions")
	for _, raw := range conditions {
		var c metav1.Condition
		content, _ := raw.(map[string]any)
		if runtime.DefaultUnstructuredConverter.FromUnstructured(content, &c) != nil {
			continue
		}
		ending := endings[c.Type]
		if c.Type == "Succeeded" && c.Status == metav1.ConditionFalse && owner.GroupVersionKind().Group == "tekton.dev" {
			ending = failed
		} else if c.Status != metav1.ConditionTrue {
			continue
		}
		if ending != "" && (ending != suspended || !o.is(failed, succeeded)) {
			*o = outcome{State: ending, Reason: c.Reason, Message: c.Message, Time: &c.LastTransitionTime}
		}
	}
	o.Message = text.Clean(strings.TrimRight(o.Message, ". "), 300)
	return o
}

// addOutcome takes an owner that exists, once its deaths are known.
func (ex *explanation) addOutcome(ctx context.Context, c *kube.Cluster, owner *unstructured.Unstructured) {
	o := outcomeOf(owner)
	ex.outcome = o
	counted, _, _ := unstructured.NestedInt64(owner.Object, "status", "failed")
	switch {
	case owner.GroupVersionKind().GroupKind() == batchv1.SchemeGroupVersion.WithKind("CronJob").GroupKind():
		ex.addRuns(ctx, c, owner)
	case o.is(succeeded):
		own := slices.DeleteFunc(slices.Clone(ex.pods), func(e api.PodEpitaph) bool { return e.Record.Follows() != nil })
		o.Retries = len(own)
		if len(own) == len(ex.pods) { // its status counts followers too
			o.Retries = max(len(own), int(counted))
		}
	case len(ex.pods) == 0 && len(ex.living) == 0 && !hasPods(owner):
		selector := fields.SelectorFromSet(fields.Set{"involvedObject.uid": string(owner.GetUID()), "reason": obstacle.FailedCreate})
		events, _ := kube.ListAll[corev1.Event](ctx, c, "v1", c.Namespace, "events", metav1.ListOptions{FieldSelector: selector.String()}) // they only add a hint
		o.Obstacle = obstacle.OfCreation(events)
	}
}

func hasPods(owner *unstructured.Unstructured) bool {
	return slices.ContainsFunc([]string{"active", "replicas", "currentNumberScheduled"}, func(field string) bool {
		count, _, _ := unstructured.NestedInt64(owner.Object, "status", field)
		return count > 0
	})
}

func ago(t *metav1.Time) string {
	if t.IsZero() {
		return ""
	}
	return " " + output.Age(t.Time) + " ago"
}

func (ex explanation) printOutcome(p *output.Printer) {
	o := ex.outcome
	switch o.State {
	case failed:
		why := strings.Trim(o.Reason+": "+o.Message, ": ")
		p.Line("%s failed%s%s.", ex.title, ago(o.Time), output.OnlyIf(why != "", " ("+why+")"))
	case succeeded:
		retries := cmp.Or(output.OnlyIf(o.Retries == 1, "1 retry"), fmt.Sprint(o.Retries, " retries"))
		p.Line("%s succeeded%s%s.", ex.title, ago(o.Time), output.OnlyIf(o.Retries > 0, ", after "+retries))
	case running, suspended:
		p.Line("%s is %s.%s", ex.title, strings.ToLower(string(o.State)), ex.lastSuccess())
	case gone:
		p.Line("%s is gone, so its outcome is not known. These deaths are the last on record%s.", ex.title, ex.sinceLatest())
		p.Line("It may have succeeded since, or a later one of that name may have: a success leaves no record.")
	case unread:
		p.Line("%s was not read, so its outcome is not known. That needs -n, and the right to get it.", ex.title)
	}
	if o.Obstacle != nil {
		sentence, advice := obstacle.Explain(o.Obstacle)
		p.Line("%s %s", sentence, advice)
	}
	printRuns(p, o.Runs)
}

func (ex explanation) sinceLatest() string {
	if len(ex.pods) == 0 || ex.pods[0].Record.Time.IsZero() {
		return ""
	}
	return ", from " + ex.pods[0].Record.Time.Local().Format(time.DateTime)
}

func (ex explanation) lastSuccess() string {
	switch o := ex.outcome; {
	case o.LastSuccess != nil:
		return " Its last success was at " + timeAndAge(o.LastSuccess.Time) + "."
	case len(o.Runs) > 0:
		return " No run has succeeded yet."
	}
	return ""
}
