package coverage

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"epitaph.dev/epitaph/agent/internal/host"
)

// CheckOwnKernel returns ErrContainer if the node shares its kernel with other nodes. No channel may be armed then.
func CheckOwnKernel(root host.Root) error {
	container, err := root.IsContainer()
	if container {
		return ErrContainer
	}
	return err
}

// RouteTo returns the kernel's route to an aggregator, or ErrLocal if that runs on this node.
func RouteTo(aggregator netip.Addr) (netlink.Route, error) {
	routes, err := netlink.RouteGet(aggregator.AsSlice())
	switch {
	case err != nil:
		return netlink.Route{}, fmt.Errorf("find the route to %s: %w", aggregator, err)
	case len(routes) == 0:
		return netlink.Route{}, fmt.Errorf("there is no route to %s", aggregator)
	case routes[0].Type == unix.RTN_LOCAL:
		return netlink.Route{}, ErrLocal
	}
	return routes[0], nil
}
