// Package kube reads what the agent needs from the API server: this node's pods, and the aggregators' addresses and CA
// certificate. It never writes.
package kube

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/timers"
	"epitaph.dev/epitaph/internal/wire"
)

// Client knows two API groups. The full clientset would put every group's types in every node's memory.
type Client struct {
	core, discovery *rest.RESTClient
	namespace       string
}

// NewClient returns a client for an Epitaph installed in the namespace.
func NewClient(config *rest.Config, namespace string) (*Client, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		return nil, err
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	clientFor := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		c := rest.CopyConfig(config)
		c.APIPath = path
		c.GroupVersion = &version
		c.ContentType = runtime.ContentTypeProtobuf
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		return rest.RESTClientForConfigAndClient(c, httpClient)
	}
	c := &Client{namespace: namespace}
	c.core, err = clientFor("/api", corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	c.discovery, err = clientFor("/apis", discoveryv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Authority fetches the CA certificates that sign the aggregators'.
func (c *Client) Authority(ctx context.Context) (*x509.CertPool, error) {
	var published corev1.ConfigMap
	request := c.core.Get().Namespace(c.namespace).Resource("configmaps").Name(wire.CAConfigMap)
	if err := request.Do(ctx).Into(&published); err != nil {
		return nil, fmt.Errorf("read the aggregator's authority: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(published.Data[wire.CAKey])) {
		return nil, fmt.Errorf("the ConfigMap %s/%s has no certificate in %s", c.namespace, wire.CAConfigMap, wire.CAKey)
	}
	return pool, nil
}

// runInformer also keeps a source's state. After a failure, that is OK again once the informer sees another resource version.
func runInformer(ctx context.Context, informer cache.SharedIndexInformer, source sources.Source) error {
	failures := make(chan error, 1)
	err := informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		select {
		case failures <- err:
		default:
		}
	})
	if err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	failedAt := ""
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-failures:
			failedAt = informer.LastSyncResourceVersion()
			source.Fail(err)
		case <-timers.Aligned(time.Second):
			if informer.HasSynced() && informer.LastSyncResourceVersion() != failedAt {
				source.OK("")
			}
		}
	}
}
