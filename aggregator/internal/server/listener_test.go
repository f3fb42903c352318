package server

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// callers is a listener whose connections come from the given addresses.
type callers struct {
	net.Listener
	from []string
}

type call struct {
	net.Conn
	from string
}

func (c call) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.from)} }
func (c call) Close() error         { return nil }

func (c *callers) Accept() (net.Conn, error) {
	next := call{from: c.from[0]}
	c.from = c.from[1:]
	return next, nil
}

func TestBounds(t *testing.T) {
	const a, b, c = "192.0.2.1", "192.0.2.2", "192.0.2.3"
	refused := 0
	var accepted []net.Conn
	l := &Listener{Listener: &callers{from: []string{a, a, a, b, c, a}}, Open: Bound{3, 2}, New: Bound{9, 9}, Refused: func() {
		refused++
		if refused == 2 {
			_ = accepted[0].Close()
			_ = accepted[0].Close()
		}
	}}
	for _, want := range []string{a, a, b, a} {
		connection, err := l.Accept()
		accepted = append(accepted, connection)
		if err != nil || connection.RemoteAddr().String() != want+":0" {
			t.Fatalf("got %v and %v, want %s", connection, err, want)
		}
	}
	if refused != 2 || l.open.total != 3 {
		t.Errorf("%d were refused, and %d are open", refused, l.open.total)
	}
}

func TestOneAddressCannotTakeASecondsShare(t *testing.T) {
	l := &Listener{Open: Bound{9, 9}, New: Bound{3, 2}}
	got := ""
	for i, last := range []byte{1, 1, 1, 2, 3, 1} {
		got += map[bool]string{true: "y", false: "n"}[l.admit(netip.AddrFrom4([4]byte{192, 0, 2, last}), time.UnixMilli(int64(200*i)))]
	}
	if got != "yynyny" {
		t.Errorf("got %s", got)
	}
}
