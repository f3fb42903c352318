package why

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/obstacle"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// Each pod that is examined costs a request for its Events.
const maxWarnings = 8

const agentPatience = 5 * time.Second

// livingPod is one that has not ended, and of which there is something to say.
type livingPod struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Obstacle  *api.Obstacle `json:"obstacle,omitempty"`
	Reason    string        `json:"reason,omitempty"`
	Advice    string        `json:"advice,omitempty"`
	// Terminating is when its grace period ends, or ended. Finalizers are those of a terminating pod.
	Terminating *metav1.Time `json:"terminating,omitempty"`
	Finalizers  []string     `json:"finalizers,omitempty"`
	// Doing has a sentence or two on each running container.
	Doing []string `json:"doing,omitempty"`
	// Warnings are its latest Events of that type, oldest first.
	Warnings []api.Moment `json:"warnings,omitempty"`
}

// examine uses what the user may read.
func examine(ctx context.Context, c *kube.Cluster, pods []corev1.Pod) (troubled []livingPod) {
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return wire.Finished(&pod) })
	for _, pod := range pods[:min(len(pods), history.MaxExamined)] {
		selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
		events, _ := kube.ListAll[corev1.Event](ctx, c, "v1", pod.Namespace, "events", metav1.ListOptions{FieldSelector: selector.String()})
		found := diagnose(&pod, events, time.Now())
		found.Doing = askAgent(ctx, c, &pod)
		if found.Obstacle != nil || found.Warnings != nil || found.Doing != nil || found.Terminating != nil {
			troubled = append(troubled, found)
		}
	}
	return troubled
}

// askAgent gives nothing where the user may not ask, or the agent does not soon answer. The rest of the answer needs neither.
func askAgent(ctx context.Context, c *kube.Cluster, pod *corev1.Pod) (doing []string) {
	if !slices.ContainsFunc(podstate.Statuses(pod), func(s corev1.ContainerStatus) bool { return s.State.Running != nil }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	nodes, _ := c.Inspect(ctx, &epitaphv1.InspectRequest{Nodes: []string{pod.Spec.NodeName}, PodUid: wire.PodUID(pod)}, pod.Namespace)
	for _, node := range nodes {
		for _, container := range node.GetState().GetContainers() {
			if container.GetMessage() != "" {
				doing = append(doing, container.GetMessage())
			}
		}
	}
	return doing
}

func diagnose(pod *corev1.Pod, events []corev1.Event, now time.Time) livingPod {
	found := livingPod{Namespace: pod.Namespace, Name: pod.Name, Terminating: pod.DeletionTimestamp}
	if found.Terminating != nil {
		found.Finalizers = pod.Finalizers
	}
	var series []obstacle.Event
	for _, event := range events {
		last := cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
		if event.Series != nil {
			last = event.Series.LastObservedTime.Time
		}
		series = append(series, obstacle.Event{Reason: event.Reason, Message: event.Message, Count: event.Count, Last: last})
		what := event.Reason + ": " + text.Clean(strings.TrimSpace(event.Message), 1024)
		found.Warnings = append(found.Warnings, api.Moment{Time: metav1.NewTime(last), What: what})
	}
	slices.SortStableFunc(found.Warnings, func(a, b api.Moment) int { return a.Time.Compare(b.Time.Time) })
	found.Warnings = found.Warnings[max(len(found.Warnings)-maxWarnings, 0):]

	started := func(container string) bool {
		return slices.ContainsFunc(podstate.Statuses(pod), func(s corev1.ContainerStatus) bool {
			return s.ContainerID != "" && (container == "" || container == s.Name)
		})
	}
	found.Obstacle = obstacle.Find(pod, obstacle.InStatus(pod), series, now, started)
	if found.Obstacle != nil {
		found.Reason, found.Advice = obstacle.Explain(found.Obstacle)
	}
	return found
}

func printLiving(p *output.Printer, pods []livingPod) {
	for _, pod := range pods {
		p.Line("")
		switch {
		case pod.Terminating != nil && time.Since(pod.Terminating.Time) > 0:
			p.Line("Pod %s/%s is terminating, and its grace period ended %s ago", pod.Namespace, pod.Name, output.Age(pod.Terminating.Time))
		case pod.Terminating != nil:
			p.Line("Pod %s/%s is terminating, within its grace period", pod.Namespace, pod.Name)
		case pod.Obstacle != nil:
			p.Line("Pod %s/%s is waiting to run", pod.Namespace, pod.Name)
			p.Line("  %s", pod.Reason)
			p.Field("To change", pod.Advice)
		default:
			p.Line("Pod %s/%s has not ended", pod.Namespace, pod.Name)
		}
		for _, sentence := range pod.Doing {
			p.Line("  %s", sentence)
		}
		p.Field("Finalizers", output.JoinFirst(pod.Finalizers, maxWarnings))
		if len(pod.Warnings) > 0 {
			p.Line("  Warnings:")
		}
		for _, warning := range pod.Warnings {
			p.Line("    %s  %s", warning.Time.Local().Format(time.TimeOnly), warning.What)
		}
	}
}
