package apiclient

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// CreateEvent stores a new Event.
func (c *Client) CreateEvent(ctx context.Context, event *corev1.Event) (*corev1.Event, error) {
	return c.builtIn.CoreV1().Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
}

// PatchEvent counts a repeat in a stored one.
func (c *Client) PatchEvent(ctx context.Context, event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return c.builtIn.CoreV1().Events(event.Namespace).Patch(ctx, event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}

// NodeEvents lists the Events with one reason about the Nodes of one name.
func (c *Client) NodeEvents(ctx context.Context, node, reason string) ([]corev1.Event, error) {
	selector := fields.SelectorFromSet(fields.Set{"involvedObject.kind": "Node", "involvedObject.name": node, "reason": reason})
	list, err := c.builtIn.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// EventsAbout lists the Events with one reason about an object.
func (c *Client) EventsAbout(ctx context.Context, object metav1.Object, reason string) ([]corev1.Event, error) {
	selector := fields.SelectorFromSet(fields.Set{"involvedObject.uid": string(object.GetUID()), "reason": reason})
	list, err := c.builtIn.CoreV1().Events(object.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: selector.String(), Limit: listPageSize})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
