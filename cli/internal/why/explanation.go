package why

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/report"
	"epitaph.dev/epitaph/internal/wire"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/kube"
	"epitaph.dev/epitaph/cli/internal/output"
)

// explanation is what the command `why` has found.
type explanation struct {
	// title names the owner, node or selector. It is empty for a single pod.
	title string
	pods  []api.PodEpitaph
	nodes []api.NodeEpitaph
	// words are those of the latest death of each cause, and peers says what has the address of each one's failed connection.
	words  history.LastWords
	peers  map[string]string
	living []livingPod
	// kind is an owner's, or Node. stopping says that some of an owner's pods are being deleted.
	kind     string
	stopping bool
	// These are an owner's. Each may be nil.
	outcome  *outcome
	incident *incident
	change   *change
	resizes  []resize
	// nodesHidden says that the user may not read a node's records.
	nodesHidden bool
	// unjudged says that a pod has failed and has no verdict, and trimmed that records of the subject may be gone.
	unjudged, trimmed bool
	// note is a further remark, for standard error.
	note string
}

// question is what the user has asked.
type question struct {
	// Either the subject has a name, or there is a selector.
	subject  history.Subject
	selector string
	since    time.Time
}

func explain(ctx context.Context, c *kube.Cluster, q question) (ex explanation, err error) {
	switch s := q.subject; {
	case q.selector != "":
		ex, err = whySelected(ctx, c, q.selector)
	case s.Kind == "" || s.Kind == "Pod":
		ex, err = whyPod(ctx, c, s.Name)
	case s.Kind == "Node":
		ex, err = whyNode(ctx, c, s.Name)
	default:
		return whyOwner(ctx, c, s, q.since)
	}
	ex.leaveOutBefore(q.since)
	if ex.title == "" {
		ex.addResizes(ctx, c)
	}
	return ex, err
}

// leaveOutBefore keeps a death that nothing dates.
func (ex *explanation) leaveOutBefore(since time.Time) {
	before := func(t metav1.Time) bool { return !t.IsZero() && t.Time.Before(since) }
	found := len(ex.pods) + len(ex.nodes)
	ex.pods = slices.DeleteFunc(ex.pods, func(e api.PodEpitaph) bool { return before(e.Record.Latest().Time) })
	ex.nodes = slices.DeleteFunc(ex.nodes, func(e api.NodeEpitaph) bool { return before(e.Record.Time) })
	if earlier := found - len(ex.pods) - len(ex.nodes); earlier > 0 {
		ex.remark("--since leaves out %s.", output.Plural(earlier, "earlier death"))
	}
}

func whyPod(ctx context.Context, c *kube.Cluster, name string) (ex explanation, err error) {
	ex.pods, err = history.PodRecords(ctx, c, fields.Set{"record.podName": name})
	if err != nil {
		return ex, err
	}
	var live []corev1.Pod
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	err = history.EachPod(ctx, c, options, func(pod *corev1.Pod) error {
		live = append(live, *pod)
		return nil
	})
	if err != nil {
		return ex, err
	}
	for _, pod := range live {
		i := slices.IndexFunc(ex.pods, func(e api.PodEpitaph) bool { return e.Record.PodUID == pod.UID })
		end, _ := podstate.EndVerdict(&pod)
		restart, restarted := podstate.RestartVerdict(&pod)
		switch {
		case i >= 0 && !ex.pods[i].Record.Latest().Restart:
		case podstate.Judged(&pod): // a final verdict outranks the record of a restart
			ex.pods = slices.Insert(ex.pods, 0, history.StandIn(&pod, end))
		case i >= 0 && restarted && restart.Routine && !wire.Finished(&pod):
			ex.remark("Since then: %s", restart.Reason)
		case i >= 0:
		case wire.Finished(&pod):
			const note = "The pod has ended, and has no verdict yet. If none comes, see: kubectl epitaph status"
			return explanation{note: note, unjudged: pod.Status.Phase == corev1.PodFailed}, nil
		case restarted && (!restart.Routine || restart.Code == api.PlannedRestart):
			ex.pods = slices.Insert(ex.pods, 0, history.StandIn(&pod, restart))
		default:
			ex.remark("The present pod %s is %s, and has not died.", name, pod.Status.Phase)
			if restarted {
				ex.remark("Its last restart: %s", restart.Reason)
			}
		}
	}
	ex.living = examine(ctx, c, live)
	if len(ex.pods)+len(live) == 0 {
		if owner := ownerNamed(ctx, c, name); owner != "" {
			return ex, fmt.Errorf("there is no pod %s %s\ntry: kubectl epitaph why %s/%s", name, c.InNamespace(), owner, name)
		}
		return ex, fmt.Errorf("there is no pod %s %s, and no record of one\n"+
			"check -n, or try -A; a clean completion or a scale-down leaves no record, and records are trimmed", name, c.InNamespace())
	}
	if len(ex.pods) > 1 {
		ex.remark("This is the latest of %d deaths under that name; see: kubectl epitaph list", len(ex.pods))
		ex.pods = ex.pods[:1]
	}
	return ex, nil
}

// whyNode shows what the user may see: the node's own deaths, and its pods' in every namespace or else in this one.
func whyNode(ctx context.Context, c *kube.Cluster, name string) (ex explanation, err error) {
	ex.title = "Node " + name
	ex.kind = "Node"
	ex.nodes, err = history.NodeRecords(ctx, c, name)
	switch {
	case apierrors.IsForbidden(err):
		ex.nodesHidden = true
		ex.note = "This has only pods " + c.InNamespace() + ". The node's own records need the ClusterRole epitaph-watcher."
	case err != nil:
		return ex, err
	default:
		c.Namespace = metav1.NamespaceAll
	}
	ex.pods, err = history.PodRecords(ctx, c, fields.Set{"record.nodeName": name})
	if err != nil {
		return ex, err
	}
	pods, err := history.SurveyPods(ctx, c, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}, history.AnyPod)
	ex.addSurvey(pods)
	if err != nil || len(ex.pods)+len(ex.nodes) > 0 {
		return ex, err
	}
	_, err = c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ex, fmt.Errorf("there is no Node %s, and no record of one; see: kubectl get nodes", name)
	}
	return ex, nil
}

// whySelected matches a deleted pod only on labels that its record has kept.
func whySelected(ctx context.Context, c *kube.Cluster, text string) (ex explanation, err error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return ex, fmt.Errorf("--selector: %w", err)
	}
	all, err := history.PodRecords(ctx, c, nil)
	if err != nil {
		return ex, err
	}
	pods, err := history.SurveyPods(ctx, c, metav1.ListOptions{LabelSelector: text}, history.AnyPod)
	if err != nil {
		return ex, err
	}
	requirements, _ := selector.Requirements()
	keptLabels := func(e api.PodEpitaph) bool {
		stored := labels.Set(e.Record.Labels)
		return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return !stored.Has(r.Key()) })
	}
	ex.title = "The selector " + text
	if len(all) > 0 && !slices.ContainsFunc(all, keptLabels) {
		ex.note = "No record has kept these labels, so deleted pods cannot match. The aggregator's --record-labels names those to keep."
	}
	ex.pods = slices.DeleteFunc(slices.Clone(all), func(e api.PodEpitaph) bool {
		recordMatches := keptLabels(e) && selector.Matches(labels.Set(e.Record.Labels))
		return !pods.Uids[e.Record.PodUID] && !recordMatches
	})
	ex.addSurvey(pods)
	ex.addTrimming(all, time.Time{}, func(e *api.PodEpitaph) bool {
		may, _ := report.MatchTrimmed(e, selector)
		return may
	})
	return ex, nil
}
