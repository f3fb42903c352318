package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
)

// Connection is a client's connection to another aggregator.
type Connection interface {
	grpc.ClientConnInterface
	Close() error
}

// ErrNoLeaderAddress says that a standby cannot dial its leader.
var ErrNoLeaderAddress = errors.New("the leader's address is not known; see --peer-ip")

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
