package netconsole

import (
	"fmt"

	"github.com/vishvananda/netlink"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/internal/wire"
)

// checkDevice refuses a switch, and a VLAN or macvlan on one, since arming a device also arms those below it.
func checkDevice(link netlink.Link) error {
	for range coverage.MaxStack {
		attributes := link.Attrs()
		switch link.Type() {
		case "bridge":
			return coverage.NewGap(wire.ReasonBridge,
				"the route to the aggregator goes through the bridge %s, which no pod could join while netconsole used it", attributes.Name)
		case "openvswitch":
			return coverage.OnOpenVSwitch(attributes.Name)
		case "veth": // its parent is its peer
			return nil
		}
		if attributes.ParentIndex == 0 || attributes.ParentIndex == attributes.Index || attributes.NetNsID >= 0 {
			return nil
		}
		var err error
		link, err = netlink.LinkByIndex(attributes.ParentIndex)
		if err != nil {
			return fmt.Errorf("find the device below %s: %w", attributes.Name, err)
		}
	}
	return nil
}
