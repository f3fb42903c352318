package ebpfgasp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/internal/gaspframe"
)

const dialTimeout = time.Second

// link is a connected socket, which both senders inherit. TCP is connected beforehand, since a dying kernel may not get an answer.
type link struct {
	aggregator  netip.AddrPort
	transport   string
	socket      *os.File
	source      netip.Addr
	firstTested time.Time
	triedTCP    time.Time   // for UDP: when TCP to the same aggregator was last dialled
	broken      atomic.Bool // for TCP: the connection has ended
}

// links has a UDP link to each aggregator on another node, and a TCP link as well where UDP does not get through.
type links []*link

// update leaves the links as they are while there is no aggregator, since one may come back at the same address.
// wake is called when a connection ends.
func (all *links) update(ctx context.Context, aggregators []netip.AddrPort, needsTCP func(udp *link) bool, wake func()) (failure error) {
	if len(aggregators) == 0 {
		return coverage.ErrNoAggregator
	}
	var kept links
	for _, aggregator := range aggregators {
		udp, err := all.udpTo(ctx, aggregator)
		localAmongOthers := errors.Is(err, coverage.ErrLocal) && len(aggregators) > 1
		if err != nil && !localAmongOthers {
			failure = errors.Join(failure, err)
		}
		if udp == nil {
			continue
		}
		kept = append(kept, udp)
		if needsTCP(udp) {
			kept = append(kept, all.tcpBeside(ctx, udp, wake)...)
		}
	}
	unused := slices.DeleteFunc(*all, func(l *link) bool { return slices.Contains(kept, l) })
	unused.closeAll()
	*all = kept
	if len(kept) == 0 && failure == nil {
		return coverage.ErrLocal
	}
	return failure
}

func (all links) find(aggregator netip.AddrPort, transport string) *link {
	if i := slices.IndexFunc(all, func(l *link) bool { return l.aggregator == aggregator && l.transport == transport }); i >= 0 {
		return all[i]
	}
	return nil
}

// udpTo keeps the present link unless the route's source address has changed. If the route cannot be read, it returns
// that link with the error. A link through a device that no test can prove also comes with an error. It is used all the
// same, since a panic may get through.
func (all links) udpTo(ctx context.Context, aggregator netip.AddrPort) (*link, error) {
	udp := all.find(aggregator, gaspframe.UDP)
	route, err := coverage.RouteTo(aggregator.Addr())
	switch {
	case errors.Is(err, coverage.ErrLocal):
		return nil, err
	case err != nil:
		return udp, err
	}
	if udp == nil || !route.Src.Equal(udp.source.AsSlice()) {
		udp, err = dial(ctx, aggregator, gaspframe.UDP)
		if err != nil {
			return nil, err
		}
	}
	return udp, coverage.CheckDevices(route, aggregator.Addr())
}

// tcpBeside returns a TCP link to the same aggregator. If it cannot connect it returns none, and the tests show the failure.
func (all links) tcpBeside(ctx context.Context, udp *link, wake func()) links {
	if old := all.find(udp.aggregator, gaspframe.TCP); old != nil && !old.broken.Load() {
		return links{old}
	}
	if time.Since(udp.triedTCP) < retryInterval {
		return nil
	}
	udp.triedTCP = time.Now()
	tcp, err := dial(ctx, udp.aggregator, gaspframe.TCP)
	if err != nil {
		return nil
	}
	go func() {
		_, _ = tcp.socket.Read(make([]byte, 1)) // the aggregator never writes, so this waits for the end
		tcp.broken.Store(true)
		wake()
	}()
	return links{tcp}
}

func (all *links) closeAll() {
	for _, l := range *all {
		_ = l.socket.Close() // the agent has written nothing to it
	}
	*all = nil
}

func dial(ctx context.Context, aggregator netip.AddrPort, transport string) (*link, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	connection, err := dialer.DialContext(ctx, transport, aggregator.String())
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	source, err := netip.ParseAddrPort(connection.LocalAddr().String())
	if err != nil {
		return nil, err
	}
	socket, err := duplicateSocket(connection.(syscall.Conn), transport)
	if err != nil {
		return nil, fmt.Errorf("open a socket to %s: %w", aggregator, err)
	}
	return &link{aggregator: aggregator, transport: transport, socket: socket, source: source.Addr()}, nil
}

// duplicateSocket returns a copy that stays non-blocking when a child inherits it, unlike the one from the File method.
func duplicateSocket(connection syscall.Conn, transport string) (socket *os.File, err error) {
	raw, err := connection.SyscallConn()
	if err != nil {
		return nil, err
	}
	var own int
	failed := raw.Control(func(fd uintptr) { own, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(failed, err); err != nil {
		return nil, err
	}
	// The whole log must fit without a wait.
	err = unix.SetsockoptInt(own, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 4*gaspframe.MaxLogFrames*gaspframe.MaxFrameBytes)
	if transport == gaspframe.UDP {
		err = errors.Join(err, unix.SetsockoptInt(own, unix.SOL_UDP, unix.UDP_SEGMENT, gaspframe.MaxFrameBytes))
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(own))
	}
	return os.NewFile(uintptr(own), transport), nil
}
