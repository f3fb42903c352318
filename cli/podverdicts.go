package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
)

// eachPod visits nothing where the user may not list pods. The records must then be enough.
func (c *cluster) eachPod(ctx context.Context, options metav1.ListOptions, visit func(*corev1.Pod) error) error {
	err := eachItem(ctx, c, "v1", c.namespace, "pods", options, func(pod corev1.Pod) error { return visit(&pod) })
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

// deathOn returns the verdict on a pod's abnormal end, or else on its abnormal restart.
func deathOn(pod *corev1.Pod) (podstate.StoredVerdict, bool) {
	if end, _ := podstate.EndVerdict(pod); podstate.Judged(pod) && !end.Routine {
		return end, true
	}
	restart, restarted := podstate.RestartVerdict(pod)
	return restart, restarted && !restart.Routine
}

// awaitsVerdict holds for a pod that has failed, and that Epitaph has said nothing of.
func awaitsVerdict(pod *corev1.Pod) bool {
	_, told := podstate.EndVerdict(pod)
	return pod.Status.Phase == corev1.PodFailed && !told
}

// standIn builds a record from a verdict on a pod. The pod has no stored one if that was routine, trimmed or refused.
func standIn(pod *corev1.Pod, v podstate.StoredVerdict) api.PodEpitaph {
	e := api.PodEpitaph{
		TypeMeta:   metav1.TypeMeta{APIVersion: api.GroupVersion.String(), Kind: "PodEpitaph"},
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace},
		Record: api.PodRecord{
			PodName: pod.Name, PodUID: pod.UID, NodeName: pod.Spec.NodeName, Owner: podstate.Controller(pod),
			Restart: v.Restart, ReasonCode: v.Code, Reason: v.Reason, Caller: v.Caller, Fault: v.Fault,
			Retryable: cmp.Or(v.Retryable, api.RetryableUnknown),
		},
	}
	r := &e.Record
	r.Advice = r.GeneralAdvice()
	for _, status := range podstate.Statuses(pod) {
		for _, ended := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if ended != nil && ended.FinishedAt.After(r.Time.Time) {
				r.Time = ended.FinishedAt
			}
		}
	}
	return e
}

// withStandIns adds the stand-ins for deaths that the records lack. A pod's end outranks the record of its restart. The latest
// comes first.
func withStandIns(records, standIns []api.PodEpitaph) []api.PodEpitaph {
	recordOf := map[types.UID]int{}
	for i, e := range records {
		recordOf[e.Record.PodUID] = i
	}
	for _, e := range standIns {
		i, recorded := recordOf[e.Record.PodUID]
		if !recorded {
			records = append(records, e)
		} else if records[i].Record.Latest().Restart && !e.Record.Restart {
			records[i] = e
		}
	}
	slices.SortStableFunc(records, latestFirst)
	return records
}

// ownerKey names an owner. A pod may claim any UID, so that says nothing outside the pod's namespace.
type ownerKey struct {
	namespace string
	uid       types.UID
}

// topOwners finds the owners of ReplicaSets and Jobs, with at most one list of each.
type topOwners struct {
	cluster *cluster
	byKind  map[string]map[ownerKey]*api.Owner
}

// add gives a record the top-level owner in place of the pod's controller, if the user may list those.
func (t *topOwners) add(ctx context.Context, e *api.PodEpitaph) error {
	r := &e.Record
	controller := r.Owner
	if controller == nil || !podstate.IsJob(controller) && (controller.Kind != "ReplicaSet" || controller.APIVersion != "apps/v1") {
		return nil
	}
	if t.byKind[controller.Kind] == nil {
		owners := map[ownerKey]*api.Owner{}
		note := func(o metav1.PartialObjectMetadata) error {
			owners[ownerKey{o.Namespace, o.UID}] = podstate.OwnerOf(metav1.GetControllerOfNoCopy(&o))
			return nil
		}
		resource := strings.ToLower(controller.Kind) + "s"
		err := eachItem(ctx, t.cluster, controller.APIVersion, t.cluster.namespace, resource, metav1.ListOptions{}, note)
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		t.byKind[controller.Kind] = owners
	}
	if top := t.byKind[controller.Kind][ownerKey{e.Namespace, controller.UID}]; top != nil {
		r.Owner, r.Controller = top, controller
	}
	return nil
}

// survey is what the pods that exist say of themselves. Each pod is there as a stand-in, with its owners.
type survey struct {
	dead, unjudged []api.PodEpitaph
	// waiting are the first few that have not started.
	waiting []corev1.Pod
	uids    map[types.UID]bool
}

// survey looks at the pods that the options select, and that are wanted.
func (c *cluster) survey(ctx context.Context, options metav1.ListOptions, wanted func(*api.PodRecord) bool) (survey, error) {
	s := survey{uids: map[types.UID]bool{}}
	owners := topOwners{c, map[string]map[ownerKey]*api.Owner{}}
	err := c.eachPod(ctx, options, func(pod *corev1.Pod) error {
		s.uids[pod.UID] = true
		v, died := deathOn(pod)
		waits := pod.Status.Phase == corev1.PodPending && len(s.waiting) < maxExamined
		if !died && !waits && !awaitsVerdict(pod) {
			return nil
		}
		e := standIn(pod, v)
		if err := owners.add(ctx, &e); err != nil || !wanted(&e.Record) {
			return err
		}
		if died {
			s.dead = append(s.dead, e)
		}
		if awaitsVerdict(pod) {
			s.unjudged = append(s.unjudged, e)
		}
		if waits {
			s.waiting = append(s.waiting, *pod)
		}
		return nil
	})
	return s, err
}

func anyPod(*api.PodRecord) bool { return true }
