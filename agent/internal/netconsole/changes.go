package netconsole

import (
	"errors"

	"golang.org/x/sys/unix"
)

// changes is a subscription to the kernel's devices, addresses, routes, rules and neighbours. A busy node changes those
// all the time, so it wakes nobody: the messages wait in the socket until someone asks.
type changes struct{ socket int }

func subscribe() (changes, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return changes{}, err
	}
	var groups uint32
	for _, group := range []int{
		unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
		unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE,
		unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE,
	} {
		groups |= 1 << (group - 1)
	}
	err = errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUF, 0), // the least, since one message says enough
		unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}))
	if err != nil {
		return changes{}, errors.Join(err, unix.Close(socket))
	}
	return changes{socket}, nil
}

// take reports whether there have been any since the last call. An overflow is an error, and counts too.
func (c changes) take() (changed bool) {
	const maxReads = 64
	var discarded [1]byte
	for range maxReads {
		_, err := unix.Read(c.socket, discarded[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		changed = true
	}
	return changed
}

func (c changes) close() { _ = unix.Close(c.socket) }
