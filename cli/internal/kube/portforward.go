package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"epitaph.dev/epitaph/internal/endpoints"
)

// forward opens a port on loopback until the context ends.
func (c *Cluster) forward(ctx context.Context, to endpoints.Aggregator) (address string, err error) {
	url := c.CoreV1().RESTClient().Post().Namespace(c.EpitaphNamespace).Resource("pods").Name(to.Pod).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return "", err
	}
	websockets, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.Config)
	if err != nil {
		return "", err
	}
	plainSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	shouldFallBack := func(err error) bool { return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err) }
	dialer := portforward.NewFallbackDialerForStreaming(websockets, plainSPDY, shouldFallBack)
	ready := make(chan struct{})
	failed := make(chan error, 1)
	addresses := []string{"127.0.0.1"}
	anyLocalPort := []string{"0:" + to.Port}
	forwarder, err := portforward.NewOnAddressesForStreaming(dialer, addresses, anyLocalPort, ctx.Done(), ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	go func() { failed <- forwarder.ForwardPorts() }()
	select {
	case err := <-failed:
		return "", errors.Join(err, ctx.Err())
	case <-time.After(connectTimeout):
		return "", errors.New("the node does not answer")
	case <-ready:
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprint("127.0.0.1:", ports[0].Local), nil
}
