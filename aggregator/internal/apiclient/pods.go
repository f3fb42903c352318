package apiclient

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/internal/podstate"
)

// Pod reads a pod.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return orNil(c.builtIn.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}))
}

// PodsOn lists a node's pods from the API server's cache, in a state no older than a resource version. With an older
// etcd, a consistent list reads every pod of the cluster, which takes 10 s for 150,000.
func (c *Client) PodsOn(ctx context.Context, node, notOlderThan string) ([]*corev1.Pod, error) {
	selector := fields.OneTermEqualSelector("spec.nodeName", node)
	return c.listPods(ctx, "", metav1.ListOptions{FieldSelector: selector.String(), ResourceVersion: notOlderThan})
}

// PodsLabelled lists the pods of a namespace that match a label selector.
func (c *Client) PodsLabelled(ctx context.Context, namespace, selector string) ([]*corev1.Pod, error) {
	return c.listPods(ctx, namespace, metav1.ListOptions{LabelSelector: selector})
}

func (c *Client) listPods(ctx context.Context, namespace string, options metav1.ListOptions) ([]*corev1.Pod, error) {
	list, err := c.builtIn.CoreV1().Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range pods {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}

// PodChange is what to add to a pod.
type PodChange struct {
	Annotations map[string]string
	Status      corev1.PodStatus
	// IfUnchanged makes the write fail with a conflict where the pod has changed since it was read.
	IfUnchanged bool
}

// PatchPodAnyway is PatchPod for a change whose status matters most. Where the annotations have no room or are denied,
// it writes the status without them, and returns why as leftOut.
func (c *Client) PatchPodAnyway(ctx context.Context, pod *corev1.Pod, change PodChange) (leftOut, err error) {
	err = c.PatchPod(ctx, pod, change)
	if len(change.Annotations) == 0 || !IsFull(err) && !IsDenied(err) || IsWebhookDown(err) {
		return nil, err
	}
	leftOut = err
	change.Annotations = nil
	if err := c.PatchPod(ctx, pod, change); err != nil {
		return nil, err
	}
	return leftOut, nil
}

// PatchPod applies a change in one request. It goes to the status subresource, which takes annotations too, so the
// aggregator needs no right to change a pod's spec.
func (c *Client) PatchPod(ctx context.Context, pod *corev1.Pod, change PodChange) error {
	meta := patchMeta{UID: pod.UID, Annotations: setting(change.Annotations)}
	if change.IfUnchanged {
		meta.ResourceVersion = pod.ResourceVersion
	}
	for i := range change.Status.Conditions {
		change.Status.Conditions[i].LastTransitionTime = metav1.Now()
	}
	status, err := json.Marshal(change.Status)
	if err != nil {
		return err
	}
	return c.patchPod(ctx, pod, meta, status)
}

// RemoveFromPod removes annotations and conditions, if the pod has not changed since it was read.
func (c *Client) RemoveFromPod(ctx context.Context, pod *corev1.Pod, marks podstate.Marks) error {
	meta := patchMeta{UID: pod.UID, ResourceVersion: pod.ResourceVersion, Annotations: removing(marks.Annotations)}
	var deletions []string
	for _, kind := range marks.Conditions {
		deletions = append(deletions, `{"type": "`+string(kind)+`", "$patch": "delete"}`)
	}
	return c.patchPod(ctx, pod, meta, json.RawMessage(`{"conditions": [`+strings.Join(deletions, ", ")+`]}`))
}

func (c *Client) patchPod(ctx context.Context, pod *corev1.Pod, meta patchMeta, status json.RawMessage) error {
	patch, err := json.Marshal(struct {
		Metadata patchMeta       `json:"metadata"`
		Status   json.RawMessage `json:"status"`
	}{meta, status})
	if err != nil {
		return err
	}
	_, err = c.builtIn.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if isInvalid(err, "metadata.uid") { // the name is another pod's by now
		return apierrors.NewNotFound(corev1.Resource("pods"), pod.Name)
	}
	return err
}

// SetPodLabel adds a label with the value "true", or removes it.
func (c *Client) SetPodLabel(ctx context.Context, pod *corev1.Pod, key string, present bool) error {
	value := "null"
	if present {
		value = `"true"`
	}
	patch := `{"metadata": {"labels": {"` + key + `": ` + value + `}}}`
	_, err := c.builtIn.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}

// EvictPod asks the Eviction API once, so that disruption budgets hold. With dryRun it only learns what the answer would be.
func (c *Client) EvictPod(ctx context.Context, pod *corev1.Pod, graceSeconds *int64, dryRun bool) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = graceSeconds
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}
	request := c.builtIn.PolicyV1().RESTClient().Post().AbsPath("/api/v1").
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction")
	return request.MaxRetries(0).Body(eviction).Do(ctx).Error()
}

// DeletePod removes a pod without waiting for its kubelet. A pod that is gone or replaced is no error.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.NewDeleteOptions(0)
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	return IgnoreStale(c.builtIn.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options))
}
