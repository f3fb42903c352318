package panics

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	"epitaph.dev/epitaph/internal/wire"
)

// podWrites is how many of one node's pods are written at once.
const podWrites = 16

// listPods asks the API server's cache, for a state no older than this process has seen. With an older etcd, a consistent
// list reads every pod of the cluster, which takes 10 s for 150,000.
func (a *attempt) listPods(ctx context.Context) ([]*corev1.Pod, error) {
	list, err := a.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector:   fields.OneTermEqualSelector("spec.nodeName", a.gasp.Node).String(),
		ResourceVersion: a.Registrar.Cache.PodsVersion(),
	})
	if err != nil {
		return nil, fmt.Errorf("list the node's pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range pods {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// eachPod goes on after an error, so that one pod's webhook cannot hold up the others.
func eachPod(pods []*corev1.Pod, do func(*corev1.Pod) error) error {
	var group errgroup.Group
	group.SetLimit(podWrites)
	for i := range pods {
		group.Go(func() error {
			if err := do(pods[i]); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("the pod %s/%s: %w", pods[i].Namespace, pods[i].Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// judged are the pods that have their verdict, and have yet to get their own record.
type judged struct {
	mu   sync.Mutex
	pods map[types.UID]*corev1.Pod
}

func (j *judged) add(pod *corev1.Pod) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.pods == nil {
		j.pods = map[types.UID]*corev1.Pod{}
	}
	j.pods[pod.UID] = pod
}

// entry returns a pod's entry in the record. A pod that was bound later has none.
func (a *attempt) entry(pod *corev1.Pod) (api.LostPod, bool) {
	if i := slices.IndexFunc(a.stored.Record.Pods, func(lost api.LostPod) bool { return lost.UID == pod.UID }); i >= 0 {
		return a.stored.Record.Pods[i], true
	}
	return api.LostPod{Owner: a.Registrar.Cache.Owner(pod)}, false
}

// verdictOn takes a pod that the kubelet will start again for restarted.
func (a *attempt) verdictOn(pod *corev1.Pod) verdict.Verdict {
	lost, _ := a.entry(pod)
	return verdict.NodeDeath(pod, &a.stored.Record, lost, pod.Spec.RestartPolicy != corev1.RestartPolicyNever && !wire.Finished(pod))
}

// failPods leaves alone the pods that had finished before the panic.
func (a *attempt) failPods(ctx context.Context, pods []*corev1.Pod) error {
	return eachPod(pods, func(pod *corev1.Pod) error {
		if !wire.Finished(pod) {
			pod.Status.Phase = corev1.PodFailed
			v := a.verdictOn(pod)
			// The conditions go in the same patch as the phase, or a Job could count the failure without them.
			change := apiclient.PodChange{Annotations: v.Annotations(pod, a.Titus), Status: corev1.PodStatus{
				Phase: corev1.PodFailed, Reason: string(v.Code), Message: string(v.Code) + ": " + v.Reason, Conditions: v.Condition(pod),
			}}
			if v.Retryable == api.RetryableTrue {
				disrupted := corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: string(v.Code), Message: v.Reason}
				change.Status.Conditions = append(change.Status.Conditions, disrupted)
			}
			err := a.Writer.PatchPod(ctx, pod, change)
			if apierrors.IsInvalid(err) { // it has no room for annotations, and must be failed all the same
				change.Annotations = nil
				err = a.Writer.PatchPod(ctx, pod, change)
			}
			if err != nil {
				return err
			}
		} else if pod.Status.Reason != string(api.NodeKernelPanic) {
			return nil
		}
		a.judged.add(pod)
		return a.Writer.DeletePod(ctx, pod)
	})
}

// sweep fails the pods that were bound meanwhile: DaemonSets tolerate the taint. The Node is read after the pods, so
// none of them can belong to a machine that has come back.
func (a *attempt) sweep(ctx context.Context, p plan) {
	if p.outcome != api.OutcomeDeleted || a.Policy.Mode == ModeAnnotate {
		return // Kubernetes clears an out-of-service node itself
	}
	pods, listErr := a.listPods(ctx)
	paused, pauseErr := a.Paused(ctx)
	node, nodeErr := a.readNode(ctx)
	err := errors.Join(listErr, pauseErr, nodeErr)
	if err == nil && !paused && node == nil {
		err = a.failPods(ctx, pods)
	}
	if err != nil {
		a.log.Warn("left pods for PodGC", "error", err)
	}
}

// annotatePods gives the verdict to pods that are left where they are.
func (a *attempt) annotatePods(ctx context.Context) error {
	if !a.gasp.Proven() {
		return nil
	}
	pods, err := a.listPods(ctx)
	if err != nil {
		return err
	}
	return eachPod(pods, func(pod *corev1.Pod) error {
		if _, lost := a.entry(pod); !lost || pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodSucceeded {
			return nil
		}
		if v := a.verdictOn(pod); v.Supersedes(pod.Annotations) {
			change := apiclient.PodChange{Annotations: v.Annotations(pod, a.Titus), Status: corev1.PodStatus{Conditions: v.Condition(pod)}}
			if err := a.Writer.PatchPod(ctx, pod, change); err != nil && !apierrors.IsInvalid(err) {
				return err
			}
		}
		a.judged.add(pod)
		return nil
	})
}

// recordPods comes after all that is urgent. Of the pods that an earlier attempt deleted, only their entries are left.
func (a *attempt) recordPods(ctx context.Context, p plan) error {
	for _, lost := range a.stored.Record.Pods {
		if p.destroys() && a.judged.pods[lost.UID] == nil {
			a.judged.add(&corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: lost.Namespace, Name: lost.Name, UID: lost.UID},
				Spec:       corev1.PodSpec{NodeName: a.gasp.Node}, Status: corev1.PodStatus{Phase: corev1.PodFailed},
			})
		}
	}
	return eachPod(slices.Collect(maps.Values(a.judged.pods)), func(pod *corev1.Pod) error {
		v := a.verdictOn(pod)
		lost, _ := a.entry(pod)
		record := v.Record(pod, verdict.Evidence{})
		record.Owner = lost.Owner
		if err := a.Archive.Store(ctx, pod, record); err != nil {
			return err
		}
		a.Herald.Announce(pod, lost.Owner, v, true)
		return nil
	})
}
