//go:build lab

package trials

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
)

// The listener has this port on each address of the lab's network namespace.
const listenerPort = 7777

// listener stands in for the aggregator. It keeps the frames that open with agent/trial's key.
type listener struct {
	udp *net.UDPConn

	mu     sync.Mutex
	frames []gaspframe.Frame
}

func listen(t *testing.T) *listener {
	udp, err := net.ListenUDP("udp4", &net.UDPAddr{Port: listenerPort})
	lab.Check(t, err)
	lab.Check(t, udp.SetReadBuffer(1<<20))
	tcp, err := net.ListenTCP("tcp4", &net.TCPAddr{Port: listenerPort})
	lab.Check(t, err)
	t.Cleanup(func() {
		_ = udp.Close()
		_ = tcp.Close()
	})
	l := &listener{udp: udp}
	go func() {
		for {
			packet := make([]byte, gaspframe.MaxFrameBytes)
			n, from, err := udp.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			l.take(packet[:n], from.Addr())
		}
	}()
	go func() {
		for connection, err := tcp.Accept(); err == nil; connection, err = tcp.Accept() {
			go l.read(connection)
		}
	}()
	return l
}

func (l *listener) read(connection net.Conn) {
	defer connection.Close()
	for {
		packet, err := gaspframe.Read(connection, make([]byte, gaspframe.MaxFrameBytes))
		if err != nil {
			return
		}
		l.take(packet, connection.RemoteAddr().(*net.TCPAddr).AddrPort().Addr())
	}
}

func (l *listener) take(packet []byte, from netip.Addr) {
	frame, err := gaspframe.Open(packet, make([]byte, gaspframe.KeyBytes))
	if err != nil {
		return
	}
	if frame.Kind == gaspframe.Test {
		_, _ = l.udp.WriteToUDPAddrPort(frame.Text, netip.AddrPortFrom(from.Unmap(), listenerPort)) // the test is repeated
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.frames = append(l.frames, frame)
}

func (l *listener) of(boot string, kind gaspframe.Kind) []gaspframe.Frame {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.frames), func(f gaspframe.Frame) bool { return f.BootID != boot || f.Kind != kind })
}

// wholeLog reports whether every piece of a boot's log has come.
func (l *listener) wholeLog(boot string) bool {
	pieces := map[byte]bool{}
	count := -1
	for _, frame := range l.of(boot, gaspframe.Log) {
		pieces[frame.Index] = true
		count = int(frame.Count)
	}
	return len(pieces) == count
}
