package lastgasp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/watchdog"
)

const (
	// The kernel drops what a socket has no room for. Each sender's address goes to one of several sockets, so that a
	// flood from one node leaves room for the last words of nearly all others.
	shards = 16
	// receiveBufferBytes is for each socket. The kernel caps it at net.core.rmem_max.
	receiveBufferBytes = 2 << 20
	// batchSize is how many datagrams are read from one socket before the next.
	batchSize = 64
	// A reader that has caught up rests, so that it is not woken for each datagram. The least buffer holds 200.
	idlePause = 2 * time.Millisecond
	// stopWithin is how often a reader with nothing to read looks at its context.
	stopWithin = 250 * time.Millisecond
)

// Port is the sockets of one UDP port. They are kept from Go's poller, which would wake a thread for each datagram.
type Port struct {
	Address string
	sockets []int
}

// Listen opens the port.
func Listen(ctx context.Context, address string) (*Port, error) {
	p := &Port{Address: address}
	for range shards {
		if err := p.add(ctx); err != nil {
			p.Close()
			return nil, err
		}
	}
	if err := p.shardByAddress(); err != nil {
		slog.Warn("one node's flood of datagrams may hide another's", "error", err)
	}
	return p, nil
}

func (p *Port) add(ctx context.Context) error {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) {
			var own int
			own, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
			if err == nil {
				p.sockets = append(p.sockets, own)
				err = errors.Join(unix.SetsockoptInt(own, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
					unix.SetsockoptInt(own, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBufferBytes))
			}
		})
		return errors.Join(failed, err)
	}}
	opened, err := config.ListenPacket(ctx, "udp", p.Address)
	if err != nil {
		return err
	}
	p.Address = opened.LocalAddr().String()
	return opened.Close()
}

// Close must not be called while the port is served.
func (p *Port) Close() {
	for _, socket := range p.sockets {
		_ = unix.Close(socket) // nothing was written
	}
}

// shardByAddress replaces the kernel's own choice, which takes in the source port, and so lets one sender reach every socket.
func (p *Port) shardByAddress() error {
	const ipHeader = 1<<32 - 0x100000 // SKF_NET_OFF
	program, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: ipHeader, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: 6 << 4, SkipTrue: 2},
		bpf.LoadAbsolute{Off: ipHeader + 12, Size: 4}, // IPv4's source
		bpf.Jump{Skip: 1},
		bpf.LoadAbsolute{Off: ipHeader + 20, Size: 4}, // the end of IPv6's
		bpf.ALUOpConstant{Op: bpf.ALUOpMod, Val: shards},
		bpf.RetA{},
	})
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(program))
	for i, instruction := range program {
		filter[i] = unix.SockFilter{Code: instruction.Op, Jt: instruction.Jt, Jf: instruction.Jf, K: instruction.K}
	}
	compiled := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return unix.SetsockoptSockFprog(p.sockets[0], unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, compiled)
}

// Dropped counts the datagrams that the kernel had no room for. A socket that cannot tell adds none.
func (p *Port) Dropped() (count int) {
	for _, socket := range p.sockets {
		var info [unix.SK_MEMINFO_VARS]uint32
		size := uint32(unsafe.Sizeof(info))
		//nolint:gosec // x/sys has no call for this option
		_, _, _ = unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
		count += int(info[unix.SK_MEMINFO_DROPS])
	}
	return count
}

// Serve reads datagrams until the context ends. report must not wait.
func (s *Receiver) Serve(ctx context.Context, port *Port, report func(Panic)) error {
	room := &batch{}
	polled := make([]unix.PollFd, len(port.sockets))
	for i, socket := range port.sockets {
		polled[i] = unix.PollFd{Fd: int32(socket), Events: unix.POLLIN}
	}
	for ctx.Err() == nil {
		if _, err := unix.Poll(polled, int(stopWithin.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for netconsole: %w", err)
		}
		behind, err := s.readReady(ctx, polled, room, report)
		if err != nil {
			return err
		}
		if !behind {
			time.Sleep(idlePause)
		}
	}
	return nil
}

// readReady reads one batch from each socket that has datagrams, and reports whether any may have more.
func (s *Receiver) readReady(ctx context.Context, polled []unix.PollFd, room *batch, report func(Panic)) (behind bool, err error) {
	defer watchdog.Turn(ctx, "last gasps")()
	for _, socket := range polled {
		if socket.Revents == 0 {
			continue
		}
		n, err := room.read(socket.Fd)
		if err != nil {
			return false, fmt.Errorf("receive netconsole: %w", err)
		}
		for i := range n {
			if found, ok := s.Receive(room.datagram(i)); ok {
				report(found)
			}
		}
		behind = behind || n == batchSize
	}
	return behind, nil
}
