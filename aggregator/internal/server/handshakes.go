package server

import (
	"crypto/tls"
	"net"
	"sync/atomic"
)

// handshakeQueue computes one TLS handshake at a time. When a whole fleet connects, the others wait here and not in Go's
// run queue, where each step of a panic's handling would wait behind them all.
//
// A turn lasts from a whole ClientHello to the first byte of the answer, so a slow peer cannot keep it.
type handshakeQueue struct {
	net.Listener
	turn chan struct{}
}

// queueHandshakes returns a listener and a configuration that must be used together.
func queueHandshakes(listener net.Listener, config *tls.Config) (net.Listener, *tls.Config) {
	config = config.Clone()
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		hello.Conn.(*queuedConnection).awaitTurn()
		return nil, nil
	}
	return &handshakeQueue{Listener: listener, turn: make(chan struct{}, 1)}, config
}

// Accept implements net.Listener.
func (q *handshakeQueue) Accept() (net.Conn, error) {
	accepted, err := q.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &queuedConnection{Conn: accepted, turn: q.turn}, nil
}

type queuedConnection struct {
	net.Conn
	turn    chan struct{}
	hasTurn atomic.Bool
}

func (c *queuedConnection) awaitTurn() {
	c.turn <- struct{}{}
	c.hasTurn.Store(true)
}

func (c *queuedConnection) endTurn() {
	if c.hasTurn.Swap(false) {
		<-c.turn
	}
}

func (c *queuedConnection) Write(data []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(data)
}

func (c *queuedConnection) Close() error {
	c.endTurn()
	return c.Conn.Close()
}
