package server

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Connection is a client's connection to another aggregator.
type Connection interface {
	grpc.ClientConnInterface
	Close() error
}

// DialPeer connects to another aggregator at its first call.
func (*Ports) DialPeer(address string, config *tls.Config) (Connection, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
}

// DialKubelet opens a TCP connection, and closes it again.
func (*Ports) DialKubelet(ctx context.Context, address string) error {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		_ = connection.Close() // the answer is all that counts
	}
	return err
}
