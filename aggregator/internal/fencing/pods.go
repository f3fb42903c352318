package fencing

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// ListPods reads a node's pods from the API server, in a state no older than this process has seen.
func (f *Fencer) ListPods(ctx context.Context, node string) ([]*corev1.Pod, error) {
	return f.Cache.ListPods(ctx, f.Client, node)
}

// failPods leaves out those that had finished before the panic. It goes on without a pod whose writes stay denied.
func (f *Fencer) failPods(ctx context.Context, t *Target, pods []*corev1.Pod) error {
	return EachPod(pods, func(pod *corev1.Pod) error {
		if wire.Finished(pod) && pod.Status.Reason != string(api.NodeKernelPanic) { // with that reason, an earlier attempt has failed it
			return nil
		}
		err := f.failPod(ctx, t, pod)
		if !apiclient.IsDenied(err) {
			return err
		}
		f.Announcer.NotWritten(pod, err)
		t.Denied(pod, err)
		return nil
	})
}

// failPod deletes a pod also where it may not be failed, since that still frees its place.
func (f *Fencer) failPod(ctx context.Context, t *Target, pod *corev1.Pod) error {
	deadline := time.Now().Add(f.Policy.DenialWait)
	failedBefore := wire.Finished(pod)
	pod.Status.Phase = corev1.PodFailed
	v := t.Verdict(pod)
	how := handoverOf(pod, v.Retryable == api.RetryableTrue)
	var denial error
	if !failedBefore {
		denial = insistUntil(ctx, deadline, func() error { return f.writeVerdict(ctx, pod, v, how) })
		if denial != nil && !apiclient.IsDenied(denial) {
			return denial
		}
	}
	t.Failed(pod)
	if how == failOnly {
		return denial
	}
	return cmp.Or(insistUntil(ctx, deadline, func() error { return f.Client.DeletePod(ctx, pod) }), denial)
}

func (f *Fencer) writeVerdict(ctx context.Context, pod *corev1.Pod, v verdict.Verdict, how handover) error {
	// The conditions go in the same patch as the phase, or a Job could count the failure without them.
	status := corev1.PodStatus{Conditions: append(v.JobConditions(pod), v.Condition())}
	if v.Retryable == api.RetryableTrue {
		status.Conditions = append(status.Conditions, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: string(v.Code), Message: v.Reason,
		})
	}
	if how != deleteOnly {
		status.Phase = corev1.PodFailed
		status.Reason = string(v.Code)
		status.Message = string(v.Code) + ": " + v.Reason
	}
	if how == failOnly {
		status.ContainerStatuses = endedContainers(pod)
	}
	leftOut, err := f.Client.PatchPodAnyway(ctx, pod, apiclient.PodChange{Annotations: v.Annotations(pod, f.Titus), Status: status})
	f.Announcer.NotWritten(pod, leftOut)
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
	paused, err := f.Client.Paused(ctx)
	if err != nil || paused {
		return err
	}
	node, err := f.Client.Node(ctx, t.Record.NodeName)
	if err != nil || node != nil {
		return err
	}
	return f.failPods(ctx, t, pods)
}
