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

// answer is what why has found.
type answer struct {
	// about names the subject, where that is more than a pod.
	about string
	pods  []api.PodEpitaph
	nodes []api.NodeEpitaph
	// remark is what else there is to say.
	remark string
}

func (c *cluster) ask(ctx context.Context, args []string, selector string) (answer, error) {
	if selector != "" {
		return c.whySelected(ctx, selector)
	}
	s, err := c.parseSubject(args[0])
	switch {
	case err != nil:
		return answer{}, err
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

func (c *cluster) whyPod(ctx context.Context, name string) (a answer, err error) {
	a.pods, err = c.podRecords(ctx, fields.Set{"record.podName": name})
	if err != nil {
		return a, err
	}
	live, err := c.pods(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return a, err
	}
	for _, pod := range live {
		if slices.ContainsFunc(a.pods, func(e api.PodEpitaph) bool {
			return e.Record.PodUID == pod.UID && (!e.Record.Restart || !podstate.Judged(&pod))
		}) {
			continue
		}
		switch {
		case podstate.Judged(&pod):
			a.pods = slices.Insert(a.pods, 0, fromAnnotations(&pod))
		case wire.Finished(&pod):
			return answer{remark: "The pod has ended, and has no verdict yet. If none comes, see: kubectl epitaph status"}, nil
		default:
			a.remark = fmt.Sprintf("The present pod %s is %s, and has not died.", name, pod.Status.Phase)
		}
	}
	if len(a.pods)+len(live) == 0 {
		return a, fmt.Errorf("there is no pod %s %s, and no record of one\ncheck -n, or try -A; a clean completion or a scale-down leaves no record, and old records expire", name, c.where())
	}
	if len(a.pods) > 1 {
		a.pods, a.remark = a.pods[:1], strings.TrimSpace(fmt.Sprintf("%s This is the latest of %d deaths under that name; see: kubectl epitaph list", a.remark, len(a.pods)))
	}
	return a, nil
}

// fromAnnotations stands in for the record that a clean end does not get.
func fromAnnotations(pod *corev1.Pod) api.PodEpitaph {
	e := api.PodEpitaph{
		TypeMeta: metav1.TypeMeta{APIVersion: api.GroupVersion.String(), Kind: "PodEpitaph"}, ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace},
		Record: api.PodRecord{
			PodName: pod.Name, PodUID: pod.UID, NodeName: pod.Spec.NodeName, ReasonCode: api.ReasonCode(pod.Annotations[api.PodCodeAnnotation]),
			Reason: pod.Annotations[api.PodReasonAnnotation], Caller: pod.Annotations[api.PodCallerAnnotation], Retryable: api.Retryable(pod.Annotations[api.PodRetryableAnnotation]),
		},
	}
	for _, status := range podstate.Statuses(pod) {
		if ended := status.State.Terminated; ended != nil && ended.FinishedAt.After(e.Record.Time.Time) {
			e.Record.Time = ended.FinishedAt
		}
	}
	return e
}

// whyOwner keeps to the latest owner of that name, so that a Job that was run again is not judged by its last run.
func (c *cluster) whyOwner(ctx context.Context, s subject) (a answer, err error) {
	a.pods, err = c.podRecords(ctx, nil)
	if err != nil {
		return a, err
	}
	a.about = s.kind + " " + s.name
	a.pods = slices.DeleteFunc(a.pods, func(e api.PodEpitaph) bool { return s.owning(&e.Record) == nil })
	uid, exists := c.uidOf(ctx, s)
	if !exists && len(a.pods) == 0 {
		return a, fmt.Errorf("found no %s %s, and no record of its pods\ncheck the kind and -n, or try -A", a.about, c.where())
	} else if !exists {
		uid = s.owning(&a.pods[0].Record).UID
	}
	if all := len(a.pods); c.namespace != "" {
		a.pods = slices.DeleteFunc(a.pods, func(e api.PodEpitaph) bool { return s.owning(&e.Record).UID != uid })
		if len(a.pods) < all {
			a.remark = fmt.Sprintf("An earlier %s had %s; see: kubectl epitaph list --owner %s", a.about, count(all-len(a.pods), "death"), s.name)
		}
	}
	return a, nil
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
func (c *cluster) whyNode(ctx context.Context, name string) (a answer, err error) {
	a.about = "Node " + name
	a.nodes, err = c.nodeRecords(ctx, name)
	if apierrors.IsForbidden(err) {
		a.remark = "This has only pods " + c.where() + ". The node's own records need the ClusterRole epitaph-watcher."
	} else if c.namespace = metav1.NamespaceAll; err != nil {
		return a, err
	}
	a.pods, err = c.podRecords(ctx, fields.Set{"record.nodeName": name})
	if err != nil || len(a.pods)+len(a.nodes) > 0 {
		return a, err
	}
	if _, err := c.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return a, fmt.Errorf("there is no Node %s, and no record of one; see: kubectl get nodes", name)
	}
	return a, nil
}

// whySelected matches a deleted pod only on labels that its record has kept.
func (c *cluster) whySelected(ctx context.Context, text string) (a answer, err error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return a, fmt.Errorf("--selector: %w", err)
	}
	all, err := c.podRecords(ctx, nil)
	if err != nil {
		return a, err
	}
	live, err := c.pods(ctx, metav1.ListOptions{LabelSelector: text})
	selected := map[types.UID]bool{}
	for _, pod := range live {
		selected[pod.UID] = true
	}
	requirements, _ := selector.Requirements()
	kept := func(e api.PodEpitaph) bool {
		return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return !labels.Set(e.Record.Labels).Has(r.Key()) })
	}
	a.about = "The selector " + text
	if len(all) > 0 && !slices.ContainsFunc(all, kept) {
		a.remark = "No record has kept these labels, so deleted pods cannot match. The aggregator's --record-labels names those to keep."
	}
	a.pods = slices.DeleteFunc(all, func(e api.PodEpitaph) bool {
		return !selected[e.Record.PodUID] && (!kept(e) || !selector.Matches(labels.Set(e.Record.Labels)))
	})
	return a, err
}
