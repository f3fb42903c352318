package server

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/cert"
)

// pipes is a listener whose callers are in this process.
type pipes struct {
	net.Listener
	next net.Conn
}

func (p *pipes) Accept() (net.Conn, error) { return p.next, nil }

// deaf is a peer that never reads.
type deaf struct {
	net.Conn
	until <-chan struct{}
}

func (d deaf) Read([]byte) (int, error) {
	<-d.until
	return 0, net.ErrClosed
}

func TestHandshakesTakeTurnsThatNoPeerCanKeep(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("aggregator", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	now := time.Now()
	trusting := &tls.Config{RootCAs: roots, ServerName: "aggregator", Time: func() time.Time { return now }}
	synctest.Test(t, func(t *testing.T) {
		var begun, done atomic.Int32
		compute, end := make(chan struct{}), make(chan struct{})
		source := &pipes{}
		listener, config := queueHandshakes(source, &tls.Config{
			SessionTicketsDisabled: true,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				begun.Add(1)
				<-compute
				return &pair, nil
			},
		})
		var all sync.WaitGroup
		call := func(peer func(net.Conn)) {
			near, far := net.Pipe()
			source.next = near
			accepted, _ := listener.Accept()
			all.Go(func() {
				if tls.Server(accepted, config).HandshakeContext(t.Context()) == nil {
					done.Add(1)
				}
				_ = accepted.Close()
			})
			all.Go(func() {
				peer(far)
				<-end
				_ = far.Close()
			})
			synctest.Wait()
		}
		greet := func(c net.Conn) {
			_ = tls.Client(c, trusting).HandshakeContext(t.Context())
		}

		call(func(c net.Conn) { _, _ = c.Write([]byte{22, 3, 1}) }) // a part of a ClientHello
		call(func(c net.Conn) { greet(deaf{c, end}) })
		call(greet)
		call(greet)
		if begun.Load() != 1 {
			t.Errorf("%d are computed at once", begun.Load())
		}
		close(compute)
		synctest.Wait()
		if done.Load() != 2 {
			t.Errorf("%d of the two sound peers got through", done.Load())
		}
		close(end)
		all.Wait()
	})
}
