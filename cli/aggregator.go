package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authnv1 "k8s.io/api/authentication/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// serviceAccount is the one whose token the plugin requests, since a kubeconfig has no token for the aggregator's audience.
const serviceAccount = "epitaph-cli"

// connectTimeout bounds the port-forward, and then the first health check.
const connectTimeout = 30 * time.Second

func (c *cluster) addAddress(command *cobra.Command) {
	command.Flags().StringVar(&c.address, "aggregator", "", "an aggregator's HOST:PORT, in place of a port-forward")
}

// withAggregator calls a function with a connection to the first replica that answers. Its context has the token.
func (c *cluster) withAggregator(ctx context.Context, use func(context.Context, *grpc.ClientConn) error) error {
	request := &authnv1.TokenRequest{
		Spec: authnv1.TokenRequestSpec{Audiences: []string{wire.Audience}, ExpirationSeconds: new(int64(3600))},
	}
	token, err := c.CoreV1().ServiceAccounts(c.epitaphNamespace).CreateToken(ctx, serviceAccount, request, metav1.CreateOptions{})
	if err != nil {
		return c.withInstallHint(err)
	}
	routes, err := c.routes(ctx)
	if err != nil {
		return err
	}
	authority, err := c.CoreV1().ConfigMaps(c.epitaphNamespace).Get(ctx, wire.CAConfigMap, metav1.GetOptions{})
	if err != nil {
		return c.withInstallHint(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authority.Data[wire.CAKey]))

	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token.Status.Token)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, r := range routes {
		connection, failed := c.dial(ctx, r, roots)
		if failed == nil {
			useErr := use(ctx, connection)
			return errors.Join(useErr, connection.Close())
		}
		err = errors.Join(err, failed)
	}
	return fmt.Errorf("cannot reach an aggregator: %w\nwhere port-forwards are not allowed, pass --aggregator HOST:PORT", err)
}

// route is a way to an aggregator: a port-forward to its pod or, if pod is empty, a direct connection to the address.
type route struct{ pod, port, address string }

func (c *cluster) routes(ctx context.Context) (routes []route, err error) {
	if c.address != "" {
		return []route{{address: c.address}}, nil
	}
	options := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + wire.Service}
	all, err := c.DiscoveryV1().EndpointSlices(c.epitaphNamespace).List(ctx, options)
	if err != nil {
		return nil, c.withInstallHint(err)
	}
	for _, slice := range all.Items {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return ptr.Deref(p.Name, "") == "grpc" && p.Port != nil
		})
		for _, endpoint := range slice.Endpoints {
			if i < 0 || len(endpoint.Addresses) == 0 || !ptr.Deref(endpoint.Conditions.Ready, true) {
				continue
			}
			r := route{port: strconv.Itoa(int(*slice.Ports[i].Port))}
			r.address = net.JoinHostPort(endpoint.Addresses[0], r.port)
			if endpoint.TargetRef != nil {
				r.pod = endpoint.TargetRef.Name
			}
			routes = append(routes, r)
		}
	}
	if len(routes) == 0 {
		return nil, fmt.Errorf(
			"no aggregator is ready; see: kubectl -n %s describe pods -l app.kubernetes.io/component=aggregator", c.epitaphNamespace)
	}
	return routes, nil
}

func (c *cluster) dial(ctx context.Context, r route, roots *x509.CertPool) (_ *grpc.ClientConn, err error) {
	if r.pod != "" {
		r.address, err = c.forward(ctx, r)
		if err != nil {
			return nil, fmt.Errorf("port-forward to %s: %w", r.pod, err)
		}
	}
	connection, err := grpc.NewClient("passthrough:///"+r.address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, wire.ServerName(c.epitaphNamespace))),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err = grpc_health_v1.NewHealthClient(connection).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err != nil {
		return nil, errors.Join(errors.New(status.Convert(err).Message()), connection.Close())
	}
	return connection, nil
}

// inspect gets the state of the agents of the named nodes, or of all, sorted by node.
func (c *cluster) inspect(ctx context.Context, request *epitaphv1.InspectRequest) (nodes []*epitaphv1.InspectResponse, err error) {
	err = c.withAggregator(ctx, func(ctx context.Context, connection *grpc.ClientConn) error {
		stream, err := epitaphv1.NewNodeServiceClient(connection).Inspect(ctx, request)
		for err == nil {
			var node *epitaphv1.InspectResponse
			node, err = stream.Recv()
			if err == nil {
				nodes = append(nodes, node)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return fmt.Errorf("ask the aggregator: %s", status.Convert(err).Message())
	})
	slices.SortFunc(nodes, func(a, b *epitaphv1.InspectResponse) int { return strings.Compare(a.GetNode(), b.GetNode()) })
	return nodes, err
}
