package lastgasp

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// batch is room for one turn's datagrams, which one recvmmsg fills. x/sys lacks that call, and x/net's needs Go's poller.
type batch struct {
	headers [batchSize]struct { // struct mmsghdr
		unix.Msghdr
		length uint32
	}
	vectors [batchSize]unix.Iovec
	senders [batchSize][unix.SizeofSockaddrInet6]byte
	// One byte more shows a datagram that is too long.
	buffers [batchSize][maxDatagramBytes + 1]byte
}

// read returns how many datagrams were waiting, and does not wait for one.
func (b *batch) read(socket int32) (int, error) {
	for i := range b.headers {
		b.vectors[i].Base = &b.buffers[i][0]
		b.vectors[i].SetLen(len(b.buffers[i]))
		b.headers[i].Msghdr = unix.Msghdr{Name: &b.senders[i][0], Namelen: unix.SizeofSockaddrInet6, Iov: &b.vectors[i], Iovlen: 1}
	}
	//nolint:gosec // the headers point only into the batch itself
	n, _, errno := unix.Syscall6(unix.SYS_RECVMMSG, uintptr(socket), uintptr(unsafe.Pointer(&b.headers)),
		batchSize, unix.MSG_DONTWAIT, 0, 0)
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN, unix.EINTR:
		return 0, nil
	default:
		return 0, errno
	}
}

// datagram is valid until the next read.
func (b *batch) datagram(i int) ([]byte, netip.AddrPort) {
	sender := b.senders[i][:]
	address := netip.AddrFrom4([4]byte(sender[4:])) // struct sockaddr_in
	if binary.NativeEndian.Uint16(sender) == unix.AF_INET6 {
		address = netip.AddrFrom16([16]byte(sender[8:])) // struct sockaddr_in6
	}
	return b.buffers[i][:b.headers[i].length], netip.AddrPortFrom(address, binary.BigEndian.Uint16(sender[2:]))
}
