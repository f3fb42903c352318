package nodedeath

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/wire"
)

// podSet holds the pods that have their verdict, and have yet to get their own record.
type podSet struct {
	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod
}

func (s *podSet) add(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods == nil {
		s.pods = map[types.UID]*corev1.Pod{}
	}
	s.pods[pod.UID] = pod
}

// entry makes one up for a pod that was bound after the record was stored.
func (a *attempt) entry(pod *corev1.Pod) api.LostPod {
	if entry, listed := entryOf(&a.stored.Record, pod); listed {
		return entry
	}
	return api.LostPod{Owner: a.Cache.Owner(pod)}
}

// verdictOn counts a pod that the kubelet will start again as restarted, and not as ended.
func (a *attempt) verdictOn(pod *corev1.Pod) verdict.Verdict {
	restarts := pod.Spec.RestartPolicy != corev1.RestartPolicyNever && !wire.Finished(pod)
	return verdict.NodeDeath(pod, &a.stored.Record, a.entry(pod), restarts)
}

// annotatePods gives the verdict to pods that are left where they are.
func (a *attempt) annotatePods(ctx context.Context) error {
	if !a.gasp.Proven() {
		return nil
	}
	pods, err := a.Fencer.ListPods(ctx, a.gasp.Node)
	if err != nil {
		return err
	}
	return fencing.EachPod(pods, func(pod *corev1.Pod) error {
		_, listed := entryOf(&a.stored.Record, pod)
		if !listed || pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodSucceeded {
			return nil
		}
		if v := a.verdictOn(pod); v.Supersedes(pod.Annotations) {
			change := apiclient.PodChange{
				Annotations: v.Annotations(pod, a.Fencer.Titus),
				Status:      corev1.PodStatus{Conditions: v.Condition(pod)},
			}
			if err := a.Client.PatchPod(ctx, pod, change); err != nil && !apierrors.IsInvalid(err) {
				return err
			}
		}
		a.judged.add(pod)
		return nil
	})
}

// recordPods comes after all that is urgent.
func (a *attempt) recordPods(ctx context.Context, plan fencing.Plan) error {
	if plan.Destroys() {
		a.addDeletedPods()
	}
	pods := slices.Collect(maps.Values(a.judged.pods))
	return fencing.EachPod(pods, func(pod *corev1.Pod) error {
		v := a.verdictOn(pod)
		record := v.Record(pod, verdict.Evidence{})
		record.Owner = a.entry(pod).Owner
		if err := a.PodRecords.Save(ctx, pod, record); err != nil {
			return err
		}
		a.Announcer.PodVerdict(pod, record.Owner, v)
		return nil
	})
}

// addDeletedPods adds those that an earlier attempt has deleted. Only their entries are left of them.
func (a *attempt) addDeletedPods() {
	for _, entry := range a.stored.Record.Pods {
		if a.judged.pods[entry.UID] == nil {
			a.judged.add(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: entry.Namespace, Name: entry.Name, UID: entry.UID},
				Spec:       corev1.PodSpec{NodeName: a.gasp.Node},
				Status:     corev1.PodStatus{Phase: corev1.PodFailed},
			})
		}
	}
}
