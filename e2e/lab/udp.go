//go:build lab

package lab

import (
	"net"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Netconsole sends a datagram to an aggregator in the lab, from any of the lab's addresses.
func Netconsole(t *testing.T, from string, port int, to, datagram string) {
	t.Helper()
	setOptions := func(fd uintptr) {
		Check(t, unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1))
		// The last datagram's socket may still hold the port: a child that another test starts has a copy of it until exec.
		Check(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	}
	dialer := net.Dialer{
		LocalAddr: &net.UDPAddr{IP: net.ParseIP(from), Port: port},
		Control:   func(_, _ string, raw syscall.RawConn) error { return raw.Control(setOptions) },
	}
	socket, err := dialer.DialContext(t.Context(), "udp", to+":6666")
	Check(t, err)
	defer socket.Close()
	_, err = socket.Write([]byte(datagram))
	Check(t, err)
}
