package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"epitaph.dev/epitaph/internal/endpoints"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Stream follows the aggregators' Watch.
type Stream struct {
	*Client
	TokenFile string
}

// Watch asks one replica, until the stream breaks. Each call reads the addresses, the authority and the token anew.
func (s Stream) Watch(ctx context.Context, request *epitaphv1.WatchRequest, take func(*epitaphv1.WatchResponse)) error {
	token, err := os.ReadFile(s.TokenFile)
	if err != nil {
		return err
	}
	connection, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+strings.TrimSpace(string(token)))
	stream, err := epitaphv1.NewWatchServiceClient(connection).Watch(ctx, request)
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		take(response)
	}
}

func (s Stream) dial(ctx context.Context) (*grpc.ClientConn, error) {
	request := s.rest.Get().AbsPath("/apis/discovery.k8s.io/v1").Namespace(s.namespace).Resource("endpointslices")
	listed, err := fetch[discoveryv1.EndpointSliceList](ctx, request.Param("labelSelector", endpoints.Selector(s.names)))
	if err != nil {
		return nil, err
	}
	ready := endpoints.Ready(listed.Items)
	if len(ready) == 0 {
		return nil, errors.New("no aggregator is ready")
	}
	authority, err := fetch[corev1.ConfigMap](ctx, s.configMap(s.rest.Get(), wire.CAConfigMap))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(authority.Data[wire.CAKey]))
	chosen := ready[rand.IntN(len(ready))] //nolint:gosec // it only spreads the tries
	return grpc.NewClient("passthrough:///"+chosen.Address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, wire.ServerName(s.namespace))),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}))
}
