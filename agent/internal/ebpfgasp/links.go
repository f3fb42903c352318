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

	"github.com/vishvananda/netlink"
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
	// For UDP, when TCP was last tried beside it. For TCP, whether the connection has ended.
	triedTCP time.Time
	broken   atomic.Bool
}

// links has one by UDP for each aggregator on another node, and beside it perhaps one by TCP.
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
		if err != nil && (!errors.Is(err, coverage.ErrLocal) || len(aggregators) == 1) {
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

// udpTo replaces a socket whose source address the route no longer has. It returns the old one with any error.
func (all links) udpTo(ctx context.Context, aggregator netip.AddrPort) (*link, error) {
	old := all.find(aggregator, gaspframe.UDP)
	routes, err := netlink.RouteGet(aggregator.Addr().AsSlice())
	switch {
	case err != nil:
		return old, fmt.Errorf("find the route to %s: %w", aggregator.Addr(), err)
	case len(routes) == 0:
		return old, fmt.Errorf("there is no route to %s", aggregator.Addr())
	case routes[0].Type == unix.RTN_LOCAL:
		return nil, coverage.ErrLocal
	case old != nil && routes[0].Src.Equal(old.source.AsSlice()):
		return old, nil
	}
	return dial(ctx, aggregator, gaspframe.UDP)
}

// tcpBeside returns none where the connection fails, which the tests then show.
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
	connection, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, transport, aggregator.String())
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	source, err := netip.ParseAddrPort(connection.LocalAddr().String())
	if err != nil {
		return nil, err
	}
	socket, err := detach(connection.(syscall.Conn), transport)
	if err != nil {
		return nil, fmt.Errorf("open a socket to %s: %w", aggregator, err)
	}
	return &link{aggregator: aggregator, transport: transport, socket: socket, source: source.Addr()}, nil
}

// detach returns a copy of the socket that stays non-blocking when a child inherits it, as that of File does not.
func detach(connection syscall.Conn, transport string) (socket *os.File, err error) {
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
