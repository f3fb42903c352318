package lastgasp

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Nothing is read until the flood, from many ports, has overflowed its socket and the last gasp has been sent.
func TestAFloodHidesNoOtherNodesLastGasp(t *testing.T) {
	sockets, err := Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer sockets.Close()
	send := func(from, datagram string, times int) {
		socket, err := net.DialUDP("udp",
			&net.UDPAddr{IP: net.ParseIP(from)}, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(sockets.Address)))
		for i := 0; err == nil && i < times; i++ {
			_, err = socket.Write([]byte(datagram))
		}
		if err != nil || socket.Close() != nil {
			t.Fatal(err)
		}
	}
	for range 256 {
		send("127.0.0.2", strings.Repeat("x", 2000), 200)
	}
	dropped := sockets.Dropped()
	send("127.0.0.3", "0,5,9,-;"+gasp+userdata, 1)
	if dropped == 0 || sockets.Dropped() != dropped {
		t.Fatalf("%d datagrams were dropped in the flood, and %d after it", dropped, sockets.Dropped()-dropped)
	}

	s := newSenders(t, secret)
	if err := s.Register("n", "boot", &epitaphv1.NetconsoleTarget{SourceAddress: "127.0.0.3", Userdata: true}); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var heard Panic
	if err := s.Serve(ctx, sockets, func(p Panic) { heard = p; stop() }); err != nil || !heard.Proven() {
		t.Errorf("got %+v and %v", heard, err)
	}
}

// The source port is a secret on some kernels, so a batch must give each datagram its own.
func TestABatchKeepsEachDatagramWithItsSender(t *testing.T) {
	for _, listen := range []string{"127.0.0.1:0", ":0"} { // the second gives IPv6 addresses, where the host has them
		sockets, err := Listen(t.Context(), listen)
		if err != nil {
			t.Fatal(err)
		}
		want := map[netip.AddrPort]int{}
		for _, size := range []int{0, 1, maxDatagramBytes, 2 * maxDatagramBytes, 7} {
			socket, err := net.DialUDP("udp", nil, &net.UDPAddr{
				IP: net.IPv4(127, 0, 0, 1), Port: int(netip.MustParseAddrPort(sockets.Address).Port()),
			})
			if err != nil {
				t.Fatal(err)
			}
			defer socket.Close()
			if _, err := socket.Write(make([]byte, size)); err != nil {
				t.Fatal(err)
			}
			want[netip.MustParseAddrPort(socket.LocalAddr().String())] = min(size, maxDatagramBytes+1)
		}
		room := &batch{}
		got := map[netip.AddrPort]int{}
		for deadline := time.Now().Add(time.Minute); len(got) < len(want) && time.Now().Before(deadline); {
			for _, socket := range sockets.sockets {
				n, err := room.read(int32(socket))
				if err != nil {
					t.Fatal(err)
				}
				for i := range n {
					packet, from := room.datagram(i)
					got[netip.AddrPortFrom(from.Addr().Unmap(), from.Port())] = len(packet)
				}
			}
		}
		sockets.Close()
		if !maps.Equal(got, want) {
			t.Errorf("on %s: got %v, want %v", listen, got, want)
		}
	}
}
