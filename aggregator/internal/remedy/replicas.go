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

// demandAnotherReplica leaves the decision to a disruption budget, where there is one.
func (c *Controller) demandAnotherReplica(ctx context.Context, pod *corev1.Pod, siblings []*corev1.Pod) error {
	budgets, err := c.Client.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil || hasBudget(pod, budgets.Items) {
		return err
	}
	if isReplica(pod) {
		i := slices.IndexFunc(siblings, func(other *corev1.Pod) bool { return other.UID != pod.UID && ready(other) })
		if i < 0 {
			return errors.New("it is its owner's last ready replica, and no PodDisruptionBudget allows that")
		}
		other, err := c.Client.CoreV1().Pods(pod.Namespace).Get(ctx, siblings[i].Name, metav1.GetOptions{})
		if err != nil {
			return err
		} else if !ready(other) {
			return errNotYet
		}
	}
	endpoints, err := c.Client.DiscoveryV1().EndpointSlices(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if service := soleEndpoint(pod, endpoints.Items); service != "" {
		return fmt.Errorf(`it is the last ready endpoint of Service "%s", and no PodDisruptionBudget allows that`, service)
	}
	return nil
}

// demandController checks that the pod's controller is there to replace it.
func (c *Controller) demandController(ctx context.Context, pod *corev1.Pod) (err error) {
	var live metav1.Object
	owner := metav1.GetControllerOfNoCopy(pod)
	apps := c.Client.AppsV1()
	options := metav1.GetOptions{}
	switch owner.Kind {
	case "ReplicaSet":
		live, err = apps.ReplicaSets(pod.Namespace).Get(ctx, owner.Name, options)
	case "StatefulSet":
		live, err = apps.StatefulSets(pod.Namespace).Get(ctx, owner.Name, options)
	case "DaemonSet":
		live, err = apps.DaemonSets(pod.Namespace).Get(ctx, owner.Name, options)
	default:
		live, err = c.Client.CoreV1().ReplicationControllers(pod.Namespace).Get(ctx, owner.Name, options)
	}
	if apierrors.IsNotFound(err) || err == nil && (live.GetUID() != owner.UID || live.GetDeletionTimestamp() != nil) {
		return errExempt
	}
	return err
}
