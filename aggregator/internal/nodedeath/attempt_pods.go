package nodedeath

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/fencing"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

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
	e := evidence.Evidence{Death: &a.stored.Record, Lost: a.entry(pod), Job: a.Cache.Job(pod)}
	v := verdict.NodeDeath(pod, e, restarts)
	if a.died(pod) && !a.Retries.Grant(v, pod, e.Job) {
		e.RetriesSpent = true
		return verdict.NodeDeath(pod, e, restarts)
	}
	return v
}

// died is false for a pod that was made or bound after the panic. Such a pod is failed too, but is in no record.
func (a *attempt) died(pod *corev1.Pod) bool {
	r := &a.stored.Record
	_, listed := entryOf(r, pod)
	return listed || int(r.PodCount) > len(r.Pods) && pod.Status.StartTime != nil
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
		if v := a.verdictOn(pod); v.Supersedes(v.Predecessor(pod)) {
			change := apiclient.PodChange{
				Annotations: v.Annotations(pod, a.Fencer.Titus),
				Status:      corev1.PodStatus{Conditions: append(v.JobConditions(pod), v.Condition())},
			}
			leftOut, err := a.Client.PatchPodAnyway(ctx, pod, change)
			if err != nil && !apiclient.IsDenied(err) {
				return err
			}
			a.Announcer.NotWritten(pod, cmp.Or(err, leftOut))
		}
		if !a.isJudged(pod) {
			a.addJudged(pod)
		}
		return nil
	})
}

// recordPods comes after all that is urgent.
func (a *attempt) recordPods(ctx context.Context, plan fencing.Plan) error {
	if plan.Destroys() {
		a.addDeletedPods()
	}
	var pods []*corev1.Pod
	for _, p := range a.pods {
		if !p.recorded && a.died(p.pod) {
			pods = append(pods, p.pod)
		}
	}
	return fencing.EachPod(pods, func(pod *corev1.Pod) error {
		v := a.verdictOn(pod)
		record := v.Record(pod, evidence.Evidence{})
		record.Owner = a.entry(pod).Owner
		err := a.Fencer.Insist(ctx, func() error { return a.PodRecords.Save(ctx, pod, record) })
		if err != nil && !apiclient.IsDenied(err) {
			return err
		}
		a.Announcer.NotWritten(pod, err)
		a.pods[pod.UID].recorded = true
		a.Announcer.PodVerdict(pod, record.Owner, v)
		return nil
	})
}

// addDeletedPods adds those that an earlier attempt has deleted. Only their entries are left of them.
func (a *attempt) addDeletedPods() {
	for _, entry := range a.stored.Record.Pods {
		if a.pods[entry.UID] == nil {
			a.addJudged(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: entry.Namespace, Name: entry.Name, UID: entry.UID},
				Spec:       corev1.PodSpec{NodeName: a.gasp.Node},
				Status:     corev1.PodStatus{Phase: corev1.PodFailed},
			})
		}
	}
}
