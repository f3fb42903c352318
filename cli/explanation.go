package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// explanation is what the command `why` has found.
type explanation struct {
	// title names the owner, node or selector. It is empty for a single pod.
	title string
	pods  []api.PodEpitaph
	nodes []api.NodeEpitaph
	// words are those of the latest death of each cause. wordsDenied says that the user may not read some.
	words       []api.PodLastWords
	wordsDenied bool
	living      []livingPod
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

func (c *cluster) pods(ctx context.Context, options metav1.ListOptions) ([]corev1.Pod, error) {
	pods, err := listAll[corev1.Pod](ctx, c, "v1", c.namespace, "pods", options)
	if apierrors.IsForbidden(err) { // the records are enough
		return nil, nil
	}
	return pods, err
}

func (c *cluster) whyPod(ctx context.Context, name string) (ex explanation, err error) {
	ex.pods, err = c.podRecords(ctx, fields.Set{"record.podName": name})
	if err != nil {
		return ex, err
	}
	live, err := c.pods(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return ex, err
	}
	for _, pod := range live {
		judged := podstate.Judged(&pod)
		hasRecord := slices.ContainsFunc(ex.pods, func(e api.PodEpitaph) bool {
			return e.Record.PodUID == pod.UID && (!e.Record.Restart || !judged) // a final verdict outranks the record of a restart
		})
		planned := !wire.Finished(&pod) && pod.Annotations[api.RestartCodeAnnotation] == string(api.PlannedRestart)
		switch {
		case hasRecord && planned:
			ex.note = "Since then: " + pod.Annotations[api.RestartReasonAnnotation]
		case hasRecord:
		case judged:
			ex.pods = slices.Insert(ex.pods, 0, fromAnnotations(&pod))
		case planned:
			ex.pods = slices.Insert(ex.pods, 0, fromPlannedRestart(&pod))
		case wire.Finished(&pod):
			return explanation{note: "The pod has ended, and has no verdict yet. If none comes, see: kubectl epitaph status"}, nil
		default:
			ex.note = fmt.Sprintf("The present pod %s is %s, and has not died.", name, pod.Status.Phase)
			if restart := pod.Annotations[api.RestartReasonAnnotation]; restart != "" {
				ex.note += " Its last restart: " + restart
			}
		}
	}
	ex.living = c.examine(ctx, live)
	if len(ex.pods)+len(live) == 0 {
		return ex, fmt.Errorf("there is no pod %s %s, and no record of one\n"+
			"check -n, or try -A; a clean completion or a scale-down leaves no record, and old records expire", name, c.inNamespace())
	}
	if len(ex.pods) > 1 {
		latest := fmt.Sprintf("This is the latest of %d deaths under that name; see: kubectl epitaph list", len(ex.pods))
		ex.note = strings.TrimSpace(ex.note + " " + latest)
		ex.pods = ex.pods[:1]
	}
	return ex, nil
}

// fromAnnotations builds a record from the pod's verdict, since a pod that ended cleanly has no stored one.
func fromAnnotations(pod *corev1.Pod) api.PodEpitaph {
	e := api.PodEpitaph{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.GroupVersion.String(), Kind: "PodEpitaph"},
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace},
		Record: api.PodRecord{
			PodName:    pod.Name,
			PodUID:     pod.UID,
			NodeName:   pod.Spec.NodeName,
			ReasonCode: api.ReasonCode(pod.Annotations[api.PodCodeAnnotation]),
			Reason:     pod.Annotations[api.PodReasonAnnotation],
			Caller:     pod.Annotations[api.PodCallerAnnotation],
			Retryable:  api.Retryable(pod.Annotations[api.PodRetryableAnnotation]),
		},
	}
	for _, status := range podstate.Statuses(pod) {
		if ended := status.State.Terminated; ended != nil && ended.FinishedAt.After(e.Record.Time.Time) {
			e.Record.Time = ended.FinishedAt
		}
	}
	return e
}

// fromPlannedRestart builds a record for a restart that is routine, and so has no stored one.
func fromPlannedRestart(pod *corev1.Pod) api.PodEpitaph {
	e := fromAnnotations(pod)
	info := api.PlannedRestart.Info()
	r := &e.Record
	r.Restart = true
	r.ReasonCode = info.Code
	r.Reason = pod.Annotations[api.RestartReasonAnnotation]
	r.Caller = "kubelet"
	r.Fault = info.Fault
	r.Retryable = info.Retryable
	for _, status := range podstate.Statuses(pod) {
		if ended := status.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.Time.Time) {
			r.Time = ended.FinishedAt
		}
	}
	return e
}

// whyOwner shows only the latest owner of that name, so that a Job that was created again is not judged by its earlier run.
func (c *cluster) whyOwner(ctx context.Context, s subject) (ex explanation, err error) {
	ex.pods, err = c.podRecords(ctx, nil)
	if err != nil {
		return ex, err
	}
	ex.title = s.kind + " " + s.name
	ex.pods = slices.DeleteFunc(ex.pods, func(e api.PodEpitaph) bool { return s.owning(&e.Record) == nil })
	uid, exists := c.uidOf(ctx, s)
	if !exists && len(ex.pods) == 0 {
		return ex, fmt.Errorf("found no %s %s, and no record of its pods\ncheck the kind and -n, or try -A", ex.title, c.inNamespace())
	}
	if c.namespace == "" {
		return ex, nil
	}
	if !exists {
		uid = s.owning(&ex.pods[0].Record).UID
	}
	if exists {
		ex.living = c.examineWaiting(ctx, s, uid)
	}
	all := len(ex.pods)
	ex.pods = slices.DeleteFunc(ex.pods, func(e api.PodEpitaph) bool { return s.owning(&e.Record).UID != uid })
	if earlier := all - len(ex.pods); earlier > 0 {
		ex.note = fmt.Sprintf("An earlier %s had %s; see: kubectl epitaph list --owner %s", ex.title, plural(earlier, "death"), s.name)
	}
	return ex, nil
}

// uidOf finds nothing where the user may not read the object.
func (c *cluster) uidOf(ctx context.Context, s subject) (types.UID, bool) {
	client, err := metadata.NewForConfig(c.config)
	if err != nil || s.resource.Empty() || c.namespace == "" {
		return "", false
	}
	object, err := client.Resource(s.resource).Namespace(c.namespace).Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return "", false
	}
	return object.UID, true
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
	live, err := c.pods(ctx, metav1.ListOptions{LabelSelector: text})
	selected := map[types.UID]bool{}
	for _, pod := range live {
		selected[pod.UID] = true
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
	ex.pods = slices.DeleteFunc(all, func(e api.PodEpitaph) bool {
		recordMatches := keptLabels(e) && selector.Matches(labels.Set(e.Record.Labels))
		return !selected[e.Record.PodUID] && !recordMatches
	})
	return ex, err
}
