package apiclient

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	k8smetadata "k8s.io/client-go/metadata"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

var recordParameters = runtime.NewParameterCodec(recordScheme)

func (c *Client) nodeRecords() *gentype.ClientWithList[*api.NodeEpitaph, *api.NodeEpitaphList] {
	return gentype.NewClientWithList("nodeepitaphs", c.records, recordParameters, "",
		func() *api.NodeEpitaph { return &api.NodeEpitaph{} }, func() *api.NodeEpitaphList { return &api.NodeEpitaphList{} })
}

func (c *Client) podRecords(namespace string) *gentype.ClientWithList[*api.PodEpitaph, *api.PodEpitaphList] {
	return gentype.NewClientWithList("podepitaphs", c.records, recordParameters, namespace,
		func() *api.PodEpitaph { return &api.PodEpitaph{} }, func() *api.PodEpitaphList { return &api.PodEpitaphList{} })
}

// NodeRecord returns the stored NodeEpitaph of that name, or nil.
func (c *Client) NodeRecord(ctx context.Context, name string) (*api.NodeEpitaph, error) {
	return orNil(c.nodeRecords().Get(ctx, name, metav1.GetOptions{}))
}

// EachNodeRecord visits the stored NodeEpitaphs, page by page.
func (c *Client) EachNodeRecord(ctx context.Context, visit func(*api.NodeEpitaph) error) error {
	return eachItem(ctx, 100, c.nodeRecords().List, visit)
}

// EachPodRecord does the same for the PodEpitaphs of a namespace, or with an empty name of all.
func (c *Client) EachPodRecord(ctx context.Context, namespace string, visit func(*api.PodEpitaph) error) error {
	return eachItem(ctx, 250, c.podRecords(namespace).List, visit)
}

// HasPodRecords reports whether any PodEpitaph is about a pod of that controller.
func (c *Client) HasPodRecords(ctx context.Context, controller metav1.Object) (found bool, err error) {
	err = c.EachPodRecord(ctx, controller.GetNamespace(), func(e *api.PodEpitaph) error {
		own := e.Record.OwnController()
		found = found || own != nil && own.UID == controller.GetUID()
		return nil
	})
	return found, err
}

// StoreNodeRecord creates a NodeEpitaph, or updates one that was read before.
func (c *Client) StoreNodeRecord(ctx context.Context, record *api.NodeEpitaph) (*api.NodeEpitaph, error) {
	if record.ResourceVersion == "" {
		return c.nodeRecords().Create(ctx, record, metav1.CreateOptions{})
	}
	return c.nodeRecords().Update(ctx, record, metav1.UpdateOptions{})
}

// DeleteNodeRecord deletes a NodeEpitaph. One that is gone or has changed is no error.
func (c *Client) DeleteNodeRecord(ctx context.Context, record *api.NodeEpitaph) error {
	options := metav1.NewRVDeletionPrecondition(record.ResourceVersion)
	return IgnoreStale(c.nodeRecords().Delete(ctx, record.Name, *options))
}

// PodRecord returns what the PodEpitaph of that name holds, or nil.
func (c *Client) PodRecord(ctx context.Context, namespace, name string) (*api.PodRecord, error) {
	stored, err := orNil(c.podRecords(namespace).Get(ctx, name, metav1.GetOptions{}))
	if stored == nil {
		return nil, err
	}
	return &stored.Record, nil
}

// ChangePodRecord creates or updates a PodEpitaph. change gets the stored one, or an empty one, and returns whether
// it changed anything. likelyNew only saves a request.
func (c *Client) ChangePodRecord(
	ctx context.Context, namespace, name string, likelyNew bool, change func(*api.PodEpitaph) bool,
) (*api.PodEpitaph, error) {
	records := c.podRecords(namespace)
	create := func() (*api.PodEpitaph, error) {
		record := &api.PodEpitaph{ObjectMeta: metav1.ObjectMeta{Name: name}}
		change(record)
		return records.Create(ctx, record, metav1.CreateOptions{})
	}
	var refusal error
	if likelyNew {
		created, err := create()
		if !apierrors.IsAlreadyExists(err) && !apierrors.IsForbidden(err) { // a quota refuses before the name is looked at
			return created, err
		}
		refusal = err
	}
	stored, err := records.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && apierrors.IsForbidden(refusal):
		return nil, refusal
	case apierrors.IsNotFound(err):
		return create()
	case err == nil && change(stored):
		return records.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return stored, err
}

// bookkeeper is the field manager of the writes that leave a record's verdict as it is, so that api.StoredAt passes over them.
const bookkeeper = "epitaph-trimmer"

// patchStep is one step of a JSON patch.
type patchStep[T any] struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value T      `json:"value"`
}

// AnnotatePodRecord sets one annotation.
func (c *Client) AnnotatePodRecord(ctx context.Context, record metav1.Object, key, value string) error {
	meta := patchMeta{UID: record.GetUID(), Annotations: setting(map[string]string{key: value})}
	patch, _ := json.Marshal(map[string]patchMeta{"metadata": meta}) // it has no field that can fail
	options := metav1.PatchOptions{FieldManager: bookkeeper}
	_, err := c.podRecords(record.GetNamespace()).Patch(ctx, record.GetName(), types.MergePatchType, patch, options)
	return err
}

// SetTrimmed replaces the field "trimmed" of a PodEpitaph that has not changed since it was read, and returns the result. The API
// server gives the write up after the timeout.
func (c *Client) SetTrimmed(
	ctx context.Context, record metav1.Object, trimmed *api.Trimmed, timeout time.Duration,
) (*api.PodEpitaph, error) {
	// Neither step has a field that can fail.
	ifUnchanged, _ := json.Marshal(patchStep[string]{"replace", "/metadata/resourceVersion", record.GetResourceVersion()})
	set, _ := json.Marshal(patchStep[*api.Trimmed]{"add", "/trimmed", trimmed})
	patch, _ := json.Marshal([]json.RawMessage{ifUnchanged, set})
	stored := &api.PodEpitaph{}
	err := c.records.Patch(types.JSONPatchType).
		Namespace(record.GetNamespace()).Resource("podepitaphs").Name(record.GetName()).
		Param("fieldManager", bookkeeper).Timeout(timeout).Body(patch).
		Do(ctx).Into(stored)
	return stored, err
}

// DeletePodRecord deletes a PodEpitaph that has not changed since it was read.
func (c *Client) DeletePodRecord(ctx context.Context, record metav1.Object) error {
	options := metav1.NewRVDeletionPrecondition(record.GetResourceVersion())
	return c.podRecords(record.GetNamespace()).Delete(ctx, record.GetName(), *options)
}

// StoreLastWords creates or replaces a PodLastWords, without reading it.
func (c *Client) StoreLastWords(ctx context.Context, words *api.PodLastWords) error {
	client := gentype.NewClient("podlastwords", c.records, recordParameters, words.Namespace,
		func() *api.PodLastWords { return &api.PodLastWords{} })
	_, err := client.Create(ctx, words, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch, _ := json.Marshal([]patchStep[api.LastWords]{{"replace", "/words", words.Words}}) // it has no field that can fail
	_, err = client.Patch(ctx, words.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) { // they were those of a record that had been deleted
		_, err = client.Create(ctx, words, metav1.CreateOptions{})
	}
	return err
}

func (c *Client) lastWordsMetadata() k8smetadata.Getter {
	return c.metadata.Resource(api.GroupVersion.WithResource("podlastwords"))
}

// DisownLastWords removes the owner references of a PodLastWords. One that is gone is no error.
func (c *Client) DisownLastWords(ctx context.Context, words metav1.Object) error {
	patch := []byte(`{"metadata": {"ownerReferences": null}}`)
	client := c.lastWordsMetadata().Namespace(words.GetNamespace())
	_, err := client.Patch(ctx, words.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
	return IgnoreStale(err)
}

// DeleteLastWords deletes a PodLastWords. One that is gone or has changed is no error.
func (c *Client) DeleteLastWords(ctx context.Context, words metav1.Object) error {
	options := metav1.NewRVDeletionPrecondition(words.GetResourceVersion())
	return IgnoreStale(c.lastWordsMetadata().Namespace(words.GetNamespace()).Delete(ctx, words.GetName(), *options))
}
