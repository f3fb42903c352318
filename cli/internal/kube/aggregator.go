package kube

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// connectTimeout bounds the connection to one replica, with its first health check.
const connectTimeout = 30 * time.Second

// AddAddress adds the flag that names an aggregator.
func (c *Cluster) AddAddress(command *cobra.Command) {
	command.Flags().StringVar(&c.address, "aggregator", "", "an aggregator's HOST:PORT, in place of a port-forward")
}

// WithAggregator calls a function with a connection to the first replica that answers. Its context has the token.
func (c *Cluster) WithAggregator(ctx context.Context, a Access, use func(context.Context, *grpc.ClientConn) error) error {
	routes, err := c.routes(ctx, a)
	if err != nil {
		return err
	}
	authority, err := c.CoreV1().ConfigMaps(c.EpitaphNamespace).Get(ctx, wire.CAConfigMap, metav1.GetOptions{})
	if err != nil && a.team != "" {
		return WithPermissionHint("the Role "+c.Names.Of("epitaph-connect")+" in the namespace "+c.EpitaphNamespace, err)
	}
	if err != nil {
		return c.WithInstallHint(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authority.Data[wire.CAKey]))

	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+a.token)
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
	return fmt.Errorf("cannot reach an aggregator: %w\nwhere the API server cannot reach it, pass --aggregator HOST:PORT", err)
}

func (c *Cluster) dial(ctx context.Context, r route, roots *x509.CertPool) (*grpc.ClientConn, error) {
	name := wire.ServerName(c.EpitaphNamespace)
	connection, err := grpc.NewClient("passthrough:///"+name,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return r(ctx) }),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, name)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}))
	if err != nil {
		return nil, err
	}
	checking, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	_, err = grpc_health_v1.NewHealthClient(connection).Check(checking, &grpc_health_v1.HealthCheckRequest{})
	if err != nil {
		return nil, errors.Join(errors.New(status.Convert(err).Message()), connection.Close())
	}
	return connection, nil
}

// Inspect gets the state of the agents of the named nodes, or of all, sorted by node. Someone who is no operator gets the
// team's part of it, if a team is named.
func (c *Cluster) Inspect(ctx context.Context, request *epitaphv1.InspectRequest, team string) (nodes []*epitaphv1.InspectResponse, err error) {
	a, err := c.Access(ctx, team)
	if err != nil {
		return nil, err
	}
	request.Namespace = a.team
	err = c.WithAggregator(ctx, a, func(ctx context.Context, connection *grpc.ClientConn) error {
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
