package apiclient

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Namespace fails for one that does not exist.
func (c *Client) Namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	return c.builtIn.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
}

// DisruptionBudgets lists those of a namespace.
func (c *Client) DisruptionBudgets(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	list, err := c.builtIn.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// LimitRanges lists those of a namespace.
func (c *Client) LimitRanges(ctx context.Context, namespace string) ([]corev1.LimitRange, error) {
	list, err := c.builtIn.CoreV1().LimitRanges(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ResourceQuotas lists those of a namespace.
func (c *Client) ResourceQuotas(ctx context.Context, namespace string) ([]corev1.ResourceQuota, error) {
	list, err := c.builtIn.CoreV1().ResourceQuotas(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// EndpointSlices lists those of a namespace.
func (c *Client) EndpointSlices(ctx context.Context, namespace string) ([]discoveryv1.EndpointSlice, error) {
	list, err := c.builtIn.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// ReplicaOwner reads a ReplicaSet, StatefulSet, DaemonSet or ReplicationController. It fails for one that does not exist.
func (c *Client) ReplicaOwner(ctx context.Context, namespace string, owner *metav1.OwnerReference) (metav1.Object, error) {
	switch owner.Kind {
	case "ReplicaSet":
		return c.builtIn.AppsV1().ReplicaSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	case "StatefulSet":
		return c.builtIn.AppsV1().StatefulSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	case "DaemonSet":
		return c.builtIn.AppsV1().DaemonSets(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	default:
		return c.builtIn.CoreV1().ReplicationControllers(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	}
}

// Job reads a Job.
func (c *Client) Job(ctx context.Context, namespace, name string) (*batchv1.Job, error) {
	return orNil(c.builtIn.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// ReplicaSet reads a ReplicaSet.
func (c *Client) ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
	return orNil(c.builtIn.AppsV1().ReplicaSets(namespace).Get(ctx, name, metav1.GetOptions{}))
}
