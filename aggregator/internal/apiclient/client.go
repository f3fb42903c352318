// Package apiclient makes the aggregator's requests to the API server, and decides nothing.
//
// Each write to a pod or a Node names its UID, so that none can land on a later object of the same name. No read comes
// from a cache in this process. A read of one object returns nil where the object does not exist.
package apiclient

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes"
	k8smetadata "k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Client has a rate limit and a connection of its own, so that one kind of work cannot delay another.
type Client struct {
	// namespace is Epitaph's own.
	namespace string
	builtIn   kubernetes.Interface
	records   *rest.RESTClient
	metadata  k8smetadata.Interface
}

var recordScheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(api.AddToScheme(s))
	return s
}()

// New returns a client that makes at most perSecond requests for built-in resources, and as many for records.
func New(config *rest.Config, namespace string, perSecond int) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = float32(perSecond)
	config.Burst = 2 * perSecond
	config.UserAgent = cmp.Or(config.UserAgent, rest.DefaultKubernetesUserAgent())
	if config.Dial == nil { // without one, client-go shares a connection, and an answer waits behind another client's lists
		config.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	transport, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}

	builtIn := rest.CopyConfig(config)
	builtIn.ContentType = runtime.ContentTypeProtobuf
	records := rest.CopyConfig(config)
	records.APIPath = "/apis"
	records.GroupVersion = &api.GroupVersion
	records.ContentType = runtime.ContentTypeJSON
	records.NegotiatedSerializer = serializer.NewCodecFactory(recordScheme).WithoutConversion()

	c := &Client{namespace: namespace}
	var builtInErr, recordsErr, metadataErr error
	c.builtIn, builtInErr = kubernetes.NewForConfigAndClient(builtIn, transport)
	c.records, recordsErr = rest.RESTClientForConfigAndClient(records, transport)
	c.metadata, metadataErr = k8smetadata.NewForConfigAndClient(config, transport)
	return c, errors.Join(builtInErr, recordsErr, metadataErr)
}

// orNil turns "not found" into a nil object.
func orNil[T any](object *T, err error) (*T, error) {
	if err == nil {
		return object, nil
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return nil, err
}

// eachItem visits a list, and holds at most two pages of it at a time.
func eachItem[List, Item runtime.Object](
	ctx context.Context, pageSize int64, list func(context.Context, metav1.ListOptions) (List, error), visit func(Item) error,
) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	pages.PageSize = pageSize
	pages.PageBufferSize = 0
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error { return visit(item.(Item)) })
}

type patchMeta struct {
	UID             types.UID          `json:"uid"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
	Labels          map[string]string  `json:"labels,omitempty"`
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
