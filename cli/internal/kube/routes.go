package kube

import (
	"context"
	"fmt"
	"net"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"epitaph.dev/epitaph/internal/endpoints"
	"epitaph.dev/epitaph/internal/wire"
)

// route opens a connection to an aggregator's gRPC port. That lasts until the context ends.
type route func(context.Context) (net.Conn, error)

func direct(address string) route {
	return func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", address) }
}

func (c *Cluster) routes(ctx context.Context, a Access) (routes []route, err error) {
	if c.address != "" {
		return []route{direct(c.address)}, nil
	}
	if a.team != "" {
		return []route{c.tunnel}, nil
	}
	all, err := c.DiscoveryV1().EndpointSlices(c.EpitaphNamespace).List(ctx, metav1.ListOptions{LabelSelector: endpoints.Selector(c.Names)})
	if err != nil {
		return nil, c.WithInstallHint(err)
	}
	for _, aggregator := range endpoints.Ready(all.Items) {
		routes = append(routes, c.routeTo(aggregator))
	}
	if len(routes) == 0 {
		return nil, fmt.Errorf(
			"no aggregator is ready; see: kubectl -n %s describe pods -l app.kubernetes.io/component=aggregator", c.EpitaphNamespace)
	}
	return routes, nil
}

func (c *Cluster) routeTo(aggregator endpoints.Aggregator) route {
	if aggregator.Pod == "" {
		return direct(aggregator.Address)
	}
	return func(ctx context.Context) (net.Conn, error) {
		address, err := c.forward(ctx, aggregator)
		if err != nil {
			return nil, fmt.Errorf("port-forward to %s: %w", aggregator.Pod, err)
		}
		return direct(address)(ctx)
	}
}

// tunnel goes through the API server's proxy. RBAC can hold that to one Service, whereas a port-forward to a pod on the
// host's network reaches every port of its node.
func (c *Cluster) tunnel(ctx context.Context) (net.Conn, error) {
	client, err := rest.HTTPClientFor(c.Config)
	if err != nil {
		return nil, err
	}
	url := c.CoreV1().RESTClient().Get().Namespace(c.EpitaphNamespace).
		Resource("services").Name(c.Names.Of("epitaph-tunnel")).SubResource("proxy").Suffix(wire.TunnelPath).URL()
	socket, _, err := websocket.Dial(ctx, url.String(), &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // Dial does
	if err != nil {
		return nil, fmt.Errorf("through the API server's proxy: %w", err)
	}
	return websocket.NetConn(ctx, socket, websocket.MessageBinary), nil
}
