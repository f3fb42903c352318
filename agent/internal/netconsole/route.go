package netconsole

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/coverage"
)

// path is what the kernel must be told, because netconsole hands frames straight to a driver: it does no routing
// and no ARP.
type path struct {
	device  string
	source  netip.Addr
	nextHop string // a MAC address
	remote  netip.AddrPort
}

// findPath asks the kernel how it would send an ordinary packet to the address.
func findPath(remote netip.AddrPort) (path, error) {
	route, err := coverage.RouteTo(remote.Addr())
	if err != nil {
		return path{}, err
	}
	source, ok := netip.AddrFromSlice(route.Src)
	if !ok {
		return path{}, fmt.Errorf("the route to %s has no source address", remote.Addr())
	}
	link, err := netlink.LinkByIndex(route.LinkIndex)
	if err != nil {
		return path{}, fmt.Errorf("find the device towards %s: %w", remote.Addr(), err)
	}
	if err := checkDevice(link); err != nil {
		return path{}, err
	}
	if err := coverage.CheckDevices(route, remote.Addr()); err != nil {
		return path{}, err
	}
	mac, err := findMAC(link, coverage.NextHop(route, remote.Addr()))
	if err != nil {
		return path{}, err
	}
	return path{device: link.Attrs().Name, source: source.Unmap(), nextHop: mac.String(), remote: remote}, nil
}

// findMAC reads the neighbour table. If the entry is missing or stale, it has the kernel resolve it for the next call.
func findMAC(link netlink.Link, hop net.IP) (net.HardwareAddr, error) {
	family := unix.AF_INET6
	if hop.To4() != nil {
		family = unix.AF_INET
	}
	neighbours, err := netlink.NeighList(link.Attrs().Index, family)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("read the neighbours of %s: %w", link.Attrs().Name, err)
	}
	complete := err == nil
	var found netlink.Neigh
	for _, neighbour := range neighbours {
		if neighbour.IP.Equal(hop) {
			found = neighbour
		}
	}
	// Resolving would make a permanent entry an ordinary one, and only a complete list shows that there is none.
	current := found.State&(netlink.NUD_PERMANENT|netlink.NUD_NOARP|netlink.NUD_REACHABLE) != 0
	if complete && !current {
		if err := netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, IP: hop, Flags: netlink.NTF_USE}); err != nil {
			return nil, fmt.Errorf("resolve %s on %s: %w", hop, link.Attrs().Name, err)
		}
	}
	if len(found.HardwareAddr) != 6 {
		return nil, fmt.Errorf("the next hop %s on %s has no known Ethernet address", hop, link.Attrs().Name)
	}
	return found.HardwareAddr, nil
}
