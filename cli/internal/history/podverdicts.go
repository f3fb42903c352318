package history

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

	"epitaph.dev/epitaph/cli/internal/kube"
)

// EachPod visits nothing where the user may not list pods. The records must then be enough.
func EachPod(ctx context.Context, c *kube.Cluster, options metav1.ListOptions, visit func(*corev1.Pod) error) error {
	err := kube.EachItem(ctx, c, "v1", c.Namespace, "pods", options, func(pod corev1.Pod) error { return visit(&pod) })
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

// StandIn builds a record from a verdict on a pod. The pod has no stored one if that was routine, trimmed or refused.
func StandIn(pod *corev1.Pod, v podstate.StoredVerdict) api.PodEpitaph {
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

// WithStandIns adds the stand-ins for deaths that the records lack. A pod's end outranks the record of its restart. The latest
// comes first.
func WithStandIns(records, standIns []api.PodEpitaph) []api.PodEpitaph {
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

// OwnerKey names an owner. A pod may claim any UID, so that says nothing outside the pod's namespace.
type OwnerKey struct {
	Namespace string
	UID       types.UID
}

// topOwners finds the owners of ReplicaSets and Jobs, with at most one list of each.
type topOwners struct {
	cluster *kube.Cluster
	byKind  map[string]map[OwnerKey]*api.Owner
}

// add gives a record the top-level owner in place of the pod's controller, if the user may list those.
func (t *topOwners) add(ctx context.Context, e *api.PodEpitaph) error {
	r := &e.Record
	controller := r.Owner
	if controller == nil || !podstate.IsJob(controller) && (controller.Kind != "ReplicaSet" || controller.APIVersion != "apps/v1") {
		return nil
	}
	if t.byKind[controller.Kind] == nil {
		owners := map[OwnerKey]*api.Owner{}
		note := func(o metav1.PartialObjectMetadata) error {
			owners[OwnerKey{o.Namespace, o.UID}] = podstate.OwnerOf(metav1.GetControllerOfNoCopy(&o))
			return nil
		}
		resource := strings.ToLower(controller.Kind) + "s"
		err := kube.EachItem(ctx, t.cluster, controller.APIVersion, t.cluster.Namespace, resource, metav1.ListOptions{}, note)
		if err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		t.byKind[controller.Kind] = owners
	}
	if top := t.byKind[controller.Kind][OwnerKey{e.Namespace, controller.UID}]; top != nil {
		r.Owner, r.Controller = top, controller
	}
	return nil
}

// Survey is what the pods that exist say of themselves. Each pod is there as a stand-in, with its owners.
type Survey struct {
	Dead, Unjudged []api.PodEpitaph
	// Waiting are the first few that have not started.
	Waiting []corev1.Pod
	// Stopping says that one is being deleted, and has yet to get its final verdict.
	Stopping bool
	Uids     map[types.UID]bool
}

// SurveyPods looks at the pods that the options select, and that are wanted.
func SurveyPods(ctx context.Context, c *kube.Cluster, options metav1.ListOptions, wanted func(*api.PodRecord) bool) (Survey, error) {
	s := Survey{Uids: map[types.UID]bool{}}
	owners := topOwners{c, map[string]map[OwnerKey]*api.Owner{}}
	err := EachPod(ctx, c, options, func(pod *corev1.Pod) error {
		s.Uids[pod.UID] = true
		v, died := deathOn(pod)
		waits := pod.Status.Phase == corev1.PodPending && len(s.Waiting) < MaxExamined
		stops := pod.DeletionTimestamp != nil && !podstate.Judged(pod)
		if !died && !waits && !stops && !awaitsVerdict(pod) {
			return nil
		}
		e := StandIn(pod, v)
		if err := owners.add(ctx, &e); err != nil || !wanted(&e.Record) {
			return err
		}
		s.Stopping = s.Stopping || stops
		if died {
			s.Dead = append(s.Dead, e)
		}
		if awaitsVerdict(pod) {
			s.Unjudged = append(s.Unjudged, e)
		}
		if waits {
			s.Waiting = append(s.Waiting, *pod)
		}
		return nil
	})
	return s, err
}

// AnyPod wants every pod of a survey.
func AnyPod(*api.PodRecord) bool { return true }

// MaxExamined bounds the waiting pods that are looked into.
const MaxExamined = 5
