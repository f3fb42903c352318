package fencing

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/wire"
)

// podWrites is how many of one node's pods are written at once.
const podWrites = 16

// ListPods reads a node's pods from the API server, in a state no older than this process has seen.
func (f *Fencer) ListPods(ctx context.Context, node string) ([]*corev1.Pod, error) {
	return f.Client.PodsOn(ctx, node, f.Cache.PodsVersion())
}

// EachPod writes to several pods at once. It goes on after an error, so that one pod's webhook cannot hold up the others.
func EachPod(pods []*corev1.Pod, write func(*corev1.Pod) error) error {
	var group errgroup.Group
	group.SetLimit(podWrites)
	for _, pod := range pods {
		group.Go(func() error {
			if err := write(pod); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("the pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// failPods fails and deletes the pods, but not those that had finished before the panic.
func (f *Fencer) failPods(ctx context.Context, t *Target, pods []*corev1.Pod) error {
	return EachPod(pods, func(pod *corev1.Pod) error {
		if !wire.Finished(pod) {
			if err := f.setFailed(ctx, t, pod); err != nil {
				return err
			}
		} else if pod.Status.Reason != string(api.NodeKernelPanic) { // with that reason, an earlier attempt has failed it
			return nil
		}
		t.Failed(pod)
		return f.Client.DeletePod(ctx, pod)
	})
}

func (f *Fencer) setFailed(ctx context.Context, t *Target, pod *corev1.Pod) error {
	pod.Status.Phase = corev1.PodFailed
	v := t.Verdict(pod)
	// The conditions go in the same patch as the phase, or a Job could count the failure without them.
	status := corev1.PodStatus{
		Phase:      corev1.PodFailed,
		Reason:     string(v.Code),
		Message:    string(v.Code) + ": " + v.Reason,
		Conditions: v.Condition(pod),
	}
	if v.Retryable == api.RetryableTrue {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: string(v.Code), Message: v.Reason,
		})
	}
	err := f.Client.PatchPod(ctx, pod, apiclient.PodChange{Annotations: v.Annotations(pod, f.Titus), Status: status})
	if apierrors.IsInvalid(err) { // it has no room for annotations, and must be failed all the same
		return f.Client.PatchPod(ctx, pod, apiclient.PodChange{Status: status})
	}
	return err
}

// Sweep fails the pods that were bound to a Node just before its deletion: DaemonSets tolerate the taint. The Node is
// read after the pods, so none of them can belong to a machine that has come back.
func (f *Fencer) Sweep(ctx context.Context, t *Target) error {
	if f.Policy.Mode == ModeAnnotate {
		return nil
	}
	pods, err := f.ListPods(ctx, t.Record.NodeName)
	if err != nil {
		return err
	}
	paused, err := f.Paused(ctx)
	if err != nil || paused {
		return err
	}
	node, err := f.Client.Node(ctx, t.Record.NodeName)
	if err != nil || node != nil {
		return err
	}
	return f.failPods(ctx, t, pods)
}
