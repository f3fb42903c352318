package coverage

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/internal/wire"
)

// MaxStack is the kernel's bound on devices on top of each other.
const MaxStack = 8

// CheckDevices returns a Gap unless each device on a route passes a packet on within the call that sends it. Any other
// leaves the packet to a thread or a process. That runs during a test, but during a panic it may be waiting for the
// dying CPU, or for the one that a sender has taken over.
func CheckDevices(route netlink.Route, to netip.Addr) error {
	return checkRoute(route, to, MaxStack)
}

// NextHop returns the route's gateway, or else the destination itself.
func NextHop(route netlink.Route, to netip.Addr) net.IP {
	if via, ok := route.Via.(*netlink.Via); ok {
		return via.Addr
	}
	if route.Gw != nil {
		return route.Gw
	}
	return to.AsSlice()
}

func checkRoute(route netlink.Route, to netip.Addr, depthLeft int) error {
	link, err := netlink.LinkByIndex(route.LinkIndex)
	if err != nil {
		return fmt.Errorf("find the device towards %s: %w", to, err)
	}
	return checkDevice(link, neighbour{route.LinkIndex, NextHop(route, to)}, depthLeft)
}

// neighbour is a next hop, on the device that its route names.
type neighbour struct {
	device int
	ip     net.IP
}

// checkDevice lists the kinds that are known to send at once, so that a new kind of VPN is not taken for one.
func checkDevice(link netlink.Link, hop neighbour, depthLeft int) error {
	name := link.Attrs().Name
	if depthLeft == 0 {
		return fmt.Errorf("more than %d devices are stacked above %s", MaxStack, name)
	}
	var below []netlink.Link
	var err error
	switch link.Type() {
	case "device", "ipoib", "dsa", "veth", "netkit", "dummy":
		return nil
	case "vlan", "macvlan", "ipvlan", "macsec", "bond", "team":
		below, err = lowerDevices(name)
	case "bridge":
		below, err = portsTo(link, hop)
	case "openvswitch":
		return OnOpenVSwitch(name)
	default:
		return checkTunnel(link, depthLeft)
	}
	if err != nil {
		return fmt.Errorf("find the devices below %s: %w", name, err)
	}
	for _, lower := range below {
		if err := checkDevice(lower, hop, depthLeft-1); err != nil {
			return err
		}
	}
	return nil
}

// OnOpenVSwitch is the Gap for a route through one of its ports.
func OnOpenVSwitch(port string) error {
	return NewGap(wire.ReasonOpenVSwitch, "the route to the aggregator goes through the Open vSwitch port %s, "+
		"where a frame can wait for a daemon that a panic is about to stop", port)
}

// checkTunnel accepts one that only wraps each packet, if the route to its other end is sound too.
func checkTunnel(link netlink.Link, depthLeft int) error {
	end, _ := netip.AddrFromSlice(otherEnd(link))
	end = end.Unmap()
	if !end.IsGlobalUnicast() {
		return NewGap(wire.ReasonTunnel, "the route to the aggregator goes through %s, a device of the type %s, "+
			"where a packet can wait for a thread that a panic is about to stop", link.Attrs().Name, link.Type())
	}
	route, err := RouteTo(end)
	if err != nil {
		return err
	}
	return checkRoute(route, end, depthLeft-1)
}

// otherEnd is nil for a device that is no plain IP tunnel. It is no single address if the tunnel chooses one for each packet.
func otherEnd(link netlink.Link) net.IP {
	switch tunnel := link.(type) {
	case *netlink.Vxlan:
		return tunnel.Group
	case *netlink.Geneve:
		return tunnel.Remote
	case *netlink.Gretap:
		return tunnel.Remote
	case *netlink.Gretun:
		return tunnel.Remote
	case *netlink.Iptun:
		return tunnel.Remote
	case *netlink.Ip6tnl:
		return tunnel.Remote
	case *netlink.Sittun:
		return tunnel.Remote
	}
	return nil
}

// lowerDevices reads sysfs, since netlink finds a bond's ports only in a list of all devices, with one for each pod.
func lowerDevices(name string) ([]netlink.Link, error) {
	entries, err := os.ReadDir("/sys/class/net/" + name)
	if err != nil {
		return nil, err
	}
	var lower []netlink.Link
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), "lower_"); ok {
			link, err := netlink.LinkByName(name)
			if err != nil {
				return nil, err
			}
			lower = append(lower, link)
		}
	}
	return lower, nil
}

// portsTo returns the ports on which a bridge has seen the next hop. Its other ports do not matter, such as the taps of
// virtual machines. There are none before the hop has answered, and so before any test has arrived.
func portsTo(bridge netlink.Link, hop neighbour) ([]netlink.Link, error) {
	neighbours, err := netlink.NeighList(hop.device, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	i := slices.IndexFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(hop.ip) })
	if i < 0 {
		return nil, nil
	}
	learned, err := netlink.NeighList(0, unix.AF_BRIDGE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	var ports []netlink.Link
	for _, entry := range learned {
		isPort := entry.MasterIndex == bridge.Attrs().Index && entry.LinkIndex != entry.MasterIndex
		if isPort && slices.Equal(entry.HardwareAddr, neighbours[i].HardwareAddr) {
			port, err := netlink.LinkByIndex(entry.LinkIndex)
			if err != nil {
				return nil, err
			}
			ports = append(ports, port)
		}
	}
	return ports, nil
}
