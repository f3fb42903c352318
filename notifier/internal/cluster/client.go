// Package cluster is the notifier's side of Kubernetes: its stored state, last words, and the way to the aggregators.
package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/wire"
)

// Client speaks plain JSON. The typed clients would double the program's size, which every node pulls.
type Client struct {
	rest      *rest.RESTClient
	namespace string
	names     wire.Names
}

// NewClient takes Epitaph's own namespace.
func NewClient(config *rest.Config, namespace string, names wire.Names) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion) // for errors
	config = rest.CopyConfig(config)
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.Timeout = 15 * time.Second
	config.QPS, config.Burst = 20, 40
	client, err := rest.RESTClientFor(config)
	return &Client{client, namespace, names}, err
}

func fetch[T any](ctx context.Context, request *rest.Request) (object T, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return object, err
	}
	raw, _ := result.Raw()
	err = json.Unmarshal(raw, &object)
	return object, err
}

func (c *Client) configMap(request *rest.Request, name string) *rest.Request {
	return request.AbsPath("/api/v1").Namespace(c.namespace).Resource("configmaps").Name(name)
}

// LastWords returns a record's termination message and log lines, or nothing where it has none.
func (c *Client) LastWords(ctx context.Context, namespace, record string) ([]string, error) {
	request := c.rest.Get().AbsPath("/apis", api.GroupVersion.String()).Namespace(namespace).Resource("podlastwords").Name(record)
	stored, err := fetch[api.PodLastWords](ctx, request)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return slices.Concat(stored.Words.Message, stored.Words.Log), err
}

// stateKey is the entry of a ConfigMap. A later format would get another.
const stateKey = "state.v1.json"

// Store implements digest.Store, in a ConfigMap that the manifests make.
type Store struct {
	client *Client
	name   string
}

// Store returns a receiver's.
func (c *Client) Store(receiver string) Store {
	return Store{c, c.names.Of("epitaph-notify-" + receiver)}
}

func (s Store) String() string { return "the ConfigMap " + s.client.namespace + "/" + s.name }

// Load returns nil before the first Save.
func (s Store) Load(ctx context.Context) ([]byte, error) {
	stored, err := fetch[corev1.ConfigMap](ctx, s.client.configMap(s.client.rest.Get(), s.name))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s, err)
	}
	return []byte(stored.Data[stateKey]), nil
}

// Save replaces what is stored.
func (s Store) Save(ctx context.Context, state []byte) error {
	patch, _ := json.Marshal(map[string]map[string]string{"data": {stateKey: string(state)}}) // it has no field that can fail
	err := s.client.configMap(s.client.rest.Patch(types.MergePatchType), s.name).Body(patch).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("write %s: %w", s, err)
	}
	return nil
}
