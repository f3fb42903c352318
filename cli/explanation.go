package main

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
	"k8s.io/client-go/metadata"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/report"
	"epitaph.dev/epitaph/internal/wire"
)

// explanation is what the command `why` has found.
type explanation struct {
	// title names the owner, node or selector. It is empty for a single pod.
	title string
	pods  []api.PodEpitaph
	nodes []api.NodeEpitaph
	// words are those of the latest death of each cause. wordsDenied says that the user may not read some, and wordsCut
	// that the rest were not tried.
	words                 []api.PodLastWords
	wordsDenied, wordsCut bool
	living                []livingPod
	// unjudged says that a pod has failed and has no verdict, and trimmed that records of the subject may be gone.
	unjudged, trimmed bool
	// note is a further remark, for standard error.
	note string
}

func (c *cluster) explain(ctx context.Context, args []string, selector string) (explanation, error) {
	if selector != "" {
		return c.whySelected(ctx, selector)
	}
	s, err := c.parseSubject(args[0])
	switch {
	case err != nil:
		return explanation{}, err
	case s.kind == "" || s.kind == "Pod":
		return c.whyPod(ctx, s.name)
	case s.kind == "Node":
		return c.whyNode(ctx, s.name)
	}
	return c.whyOwner(ctx, s)
}

func (c *cluster) whyPod(ctx context.Context, name string) (ex explanation, err error) {
	ex.pods, err = c.podRecords(ctx, fields.Set{"record.podName": name})
	if err != nil {
		return ex, err
	}
	var live []corev1.Pod
	options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
	err = c.eachPod(ctx, options, func(pod *corev1.Pod) error {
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
			ex.pods = slices.Insert(ex.pods, 0, standIn(&pod, end))
		case i >= 0 && restarted && restart.Routine && !wire.Finished(&pod):
			ex.remark("Since then: %s", restart.Reason)
		case i >= 0:
		case wire.Finished(&pod):
			const note = "The pod has ended, and has no verdict yet. If none comes, see: kubectl epitaph status"
			return explanation{note: note, unjudged: pod.Status.Phase == corev1.PodFailed}, nil
		case restarted && (!restart.Routine || restart.Code == api.PlannedRestart):
			ex.pods = slices.Insert(ex.pods, 0, standIn(&pod, restart))
		default:
			ex.remark("The present pod %s is %s, and has not died.", name, pod.Status.Phase)
			if restarted {
				ex.remark("Its last restart: %s", restart.Reason)
			}
		}
	}
	ex.living = c.examine(ctx, live)
	if len(ex.pods)+len(live) == 0 {
		return ex, fmt.Errorf("there is no pod %s %s, and no record of one\n"+
			"check -n, or try -A; a clean completion or a scale-down leaves no record, and records are trimmed", name, c.inNamespace())
	}
	if len(ex.pods) > 1 {
		ex.remark("This is the latest of %d deaths under that name; see: kubectl epitaph list", len(ex.pods))
		ex.pods = ex.pods[:1]
	}
	return ex, nil
}

// whyOwner shows only the latest owner of that name, so that a Job that was created again is not judged by its earlier run.
func (c *cluster) whyOwner(ctx context.Context, s subject) (ex explanation, err error) {
	all, err := c.podRecords(ctx, nil)
	if err != nil {
		return ex, err
	}
	ex.title = s.kind + " " + s.name
	owner := c.find(ctx, s)
	named := func(r *api.PodRecord) bool { return s.owning(r) != nil }
	present := func(r *api.PodRecord) bool { return named(r) && (owner == nil || s.owning(r).UID == owner.UID) }
	pods, err := c.survey(ctx, metav1.ListOptions{}, present)
	if err != nil {
		return ex, err
	}
	ex.pods = slices.DeleteFunc(slices.Clone(all), func(e api.PodEpitaph) bool { return !named(&e.Record) })
	ex.addSurvey(pods)
	if owner == nil && len(ex.pods) == 0 && !ex.unjudged {
		return ex, fmt.Errorf("found no %s %s, and no record of its pods\ncheck the kind and -n, or try -A", ex.title, c.inNamespace())
	}
	if owner == nil {
		owner = &metav1.PartialObjectMetadata{}
		if c.namespace != "" && len(ex.pods) > 0 {
			owner.UID = s.owning(&ex.pods[0].Record).UID
		}
	} else {
		ex.living = c.examine(ctx, pods.waiting)
	}
	isLatest := func(r *api.PodRecord) bool { return named(r) && (owner.UID == "" || s.owning(r).UID == owner.UID) }
	found := len(ex.pods)
	ex.pods = slices.DeleteFunc(ex.pods, func(e api.PodEpitaph) bool { return !isLatest(&e.Record) })
	if earlier := found - len(ex.pods); earlier > 0 {
		ex.remark("An earlier %s had %s; see: kubectl epitaph list --owner %s", ex.title, plural(earlier, "death"), s.name)
	}
	above := metav1.GetControllerOfNoCopy(owner)
	ex.addTrimming(all, owner.CreationTimestamp.Time, func(e *api.PodEpitaph) bool {
		ofSibling := above != nil && e.Trimmed.MixedControllers && e.Record.Owner != nil && e.Record.Owner.UID == above.UID
		return isLatest(&e.Record) || ofSibling
	})
	return ex, nil
}

// find returns nil where the object does not exist, or the user may not read it.
func (c *cluster) find(ctx context.Context, s subject) *metav1.PartialObjectMetadata {
	client, err := metadata.NewForConfig(c.config)
	if err != nil || s.resource.Empty() || c.namespace == "" {
		return nil
	}
	object, err := client.Resource(s.resource).Namespace(c.namespace).Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return object
}

// whyNode shows what the user may see: the node's own deaths, and its pods' in every namespace or else in this one.
func (c *cluster) whyNode(ctx context.Context, name string) (ex explanation, err error) {
	ex.title = "Node " + name
	ex.nodes, err = c.nodeRecords(ctx, name)
	switch {
	case apierrors.IsForbidden(err):
		ex.note = "This has only pods " + c.inNamespace() + ". The node's own records need the ClusterRole epitaph-watcher."
	case err != nil:
		return ex, err
	default:
		c.namespace = metav1.NamespaceAll
	}
	ex.pods, err = c.podRecords(ctx, fields.Set{"record.nodeName": name})
	if err != nil {
		return ex, err
	}
	pods, err := c.survey(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String()}, anyPod)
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
func (c *cluster) whySelected(ctx context.Context, text string) (ex explanation, err error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return ex, fmt.Errorf("--selector: %w", err)
	}
	all, err := c.podRecords(ctx, nil)
	if err != nil {
		return ex, err
	}
	pods, err := c.survey(ctx, metav1.ListOptions{LabelSelector: text}, anyPod)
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
		return !pods.uids[e.Record.PodUID] && !recordMatches
	})
	ex.addSurvey(pods)
	ex.addTrimming(all, time.Time{}, func(e *api.PodEpitaph) bool {
		may, _ := report.MatchTrimmed(e, selector)
		return may
	})
	return ex, nil
}
