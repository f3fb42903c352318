package remedy

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// requireAnotherReplica leaves the decision to a disruption budget, where there is one.
func (c *Controller) requireAnotherReplica(ctx context.Context, pod *corev1.Pod, siblings []*corev1.Pod) error {
	budgets, err := c.Client.DisruptionBudgets(ctx, pod.Namespace)
	if err != nil || hasBudget(pod, budgets) {
		return err
	}
	if isReplica(pod) {
		i := slices.IndexFunc(siblings, func(other *corev1.Pod) bool { return other.UID != pod.UID && ready(other) })
		if i < 0 {
			return errors.New("it is its owner's last ready replica, and no PodDisruptionBudget allows that")
		}
		other, err := c.Client.Pod(ctx, pod.Namespace, siblings[i].Name)
		if err != nil {
			return err
		}
		if other == nil || !ready(other) {
			return errNotYet
		}
	}
	endpoints, err := c.Client.EndpointSlices(ctx, pod.Namespace)
	if err != nil {
		return err
	}
	if service := soleEndpoint(pod, endpoints); service != "" {
		return fmt.Errorf(`it is the last ready endpoint of Service "%s", and no PodDisruptionBudget allows that`, service)
	}
	return nil
}

// requireController checks that the pod's controller is there to replace it.
func (c *Controller) requireController(ctx context.Context, pod *corev1.Pod) error {
	owner := metav1.GetControllerOfNoCopy(pod)
	live, err := c.Client.ReplicaOwner(ctx, pod.Namespace, owner)
	if apierrors.IsNotFound(err) || err == nil && (live.GetUID() != owner.UID || live.GetDeletionTimestamp() != nil) {
		return errExempt
	}
	return err
}
