// Package apiclient makes every write to the API server, apart from the leader's Lease. Each write to a pod or a Node
// names its UID, so that none can land on a later object of the same name.
package apiclient

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
)

// Writer has a rate limit of its own, so that one kind of work cannot delay another.
type Writer struct {
	client  kubernetes.Interface
	records *rest.RESTClient
	codec   runtime.ParameterCodec
}

// New returns a writer that uses the client for built-in resources.
func New(client kubernetes.Interface, config *rest.Config) (*Writer, error) {
	scheme := runtime.NewScheme()
	if err := api.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.APIPath = "/apis"
	config.GroupVersion = &api.GroupVersion
	config.ContentType = runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	records, err := rest.RESTClientFor(config)
	return &Writer{client, records, runtime.NewParameterCodec(scheme)}, err
}

// Events returns a recorder that works until the context ends. It queues at most 1,000 Events, and drops further ones.
func (w *Writer) Events(ctx context.Context) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: w.client.CoreV1().Events("")})
	return broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: "epitaph"})
}

type patchMeta struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

func setting(annotations map[string]string) map[string]*string {
	patch := map[string]*string{}
	for key, value := range annotations {
		patch[key] = &value
	}
	return patch
}

func removing(annotations []string) map[string]*string {
	patch := map[string]*string{}
	for _, key := range annotations {
		patch[key] = nil
	}
	return patch
}

// PodChange is what to add to a pod.
type PodChange struct {
	Annotations map[string]string
	Status      corev1.PodStatus
	// IfUnchanged makes the write fail with a conflict where the pod has changed since it was read.
	IfUnchanged bool
}

// PatchPod applies a change in one request. It goes to the status subresource, which takes annotations too, so the
// aggregator needs no right to change a pod's spec.
func (w *Writer) PatchPod(ctx context.Context, pod *corev1.Pod, change PodChange) error {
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
	return w.patchPod(ctx, pod, meta, status)
}

// WithdrawFromPod removes annotations and the condition epitaph.dev/Retryable, if the pod has not changed since it was read.
func (w *Writer) WithdrawFromPod(ctx context.Context, pod *corev1.Pod, annotations []string) error {
	return w.patchPod(ctx, pod, patchMeta{pod.UID, pod.ResourceVersion, removing(annotations)},
		json.RawMessage(`{"conditions": [{"type": "`+api.RetryableCondition+`", "$patch": "delete"}]}`))
}

func (w *Writer) patchPod(ctx context.Context, pod *corev1.Pod, meta patchMeta, status json.RawMessage) error {
	patch, err := json.Marshal(struct {
		Metadata patchMeta       `json:"metadata"`
		Status   json.RawMessage `json:"status"`
	}{meta, status})
	if err != nil {
		return err
	}
	_, err = w.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// SetPodLabel adds a label with the value "true", or removes it.
func (w *Writer) SetPodLabel(ctx context.Context, pod *corev1.Pod, key string, present bool) error {
	value := "null"
	if present {
		value = `"true"`
	}
	patch := `{"metadata": {"labels": {"` + key + `": ` + value + `}}}`
	_, err := w.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}

// EvictPod asks the Eviction API once, so that disruption budgets hold. With dryRun it only learns what the answer would be.
func (w *Writer) EvictPod(ctx context.Context, pod *corev1.Pod, graceSeconds *int64, dryRun bool) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = graceSeconds
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}
	return w.client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
}

// DeletePod removes a pod without waiting for its kubelet. A pod that is gone or replaced is no error.
func (w *Writer) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	options := metav1.NewDeleteOptions(0)
	options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	err := w.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
