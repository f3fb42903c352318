//go:build guest

package coverage

import (
	"net/netip"
	"testing"

	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/internal/wire"
)

func TestMain(m *testing.M) { guest.Main(m) }

func TestWhichDevicesLetATestProveAnything(t *testing.T) {
	const (
		// Each script makes the device "top". These put 10.85.0.1 behind WireGuard, and the next hop behind a bridge's port.
		wireGuard = "ip link add low type wireguard; ip address add 10.85.0.2/24 dev low; ip link set low up; "
		tap       = "ip tuntap add low mode tap; "
		bridge    = tap + "ip link add side type dummy; ip link add top type bridge; " +
			"ip link set low master top up; ip link set side master top up; bridge fdb add 02:00:00:00:00:01 master static dev "
	)
	guest.Sh(t, "modprobe dummy numdummies=0; modprobe bonding max_bonds=0; modprobe tun")
	aggregator := netip.MustParseAddr("10.84.0.1")
	for name, c := range map[string]struct {
		script string
		want   wire.Reason
	}{
		"WireGuard":                    {"ip link add top type wireguard", wire.ReasonTunnel},
		"a VPN's tun":                  {"ip tuntap add top mode tun", wire.ReasonTunnel},
		"a VPN's tap":                  {"ip tuntap add top mode tap", wire.ReasonTunnel},
		"a VLAN on a tap":              {tap + "ip link set low up; ip link add top link low type vlan id 7", wire.ReasonTunnel},
		"a bond of a tap":              {tap + "ip link add top type bond; ip link set low master top", wire.ReasonTunnel},
		"a bridge, by its tap":         {bridge + "low", wire.ReasonTunnel},
		"VXLAN on WireGuard":           {wireGuard + "ip link add top type vxlan id 7 dstport 4789 remote 10.85.0.1", wire.ReasonTunnel},
		"IPIP on WireGuard":            {wireGuard + "ip link add top type ipip remote 10.85.0.1", wire.ReasonTunnel},
		"VXLAN with no fixed end":      {"ip link add top type vxlan id 7 dstport 4789", wire.ReasonTunnel},
		"a tunnel that carries itself": {"ip link add top type ipip remote 10.84.0.9", wire.ReasonFailed},

		"Ethernet, beside WireGuard": {wireGuard + "ip link add top type dummy", ""},
		"a VLAN on Ethernet":         {"ip link add top link eth0 type vlan id 7", ""},
		"a bond of Ethernet":         {"ip link add low type dummy; ip link add top type bond; ip link set low master top", ""},
		"a bridge, past its tap":     {bridge + "side", ""},
		"VXLAN on Ethernet":          {wireGuard + "ip link add top type vxlan id 7 dstport 4789 remote 10.77.0.1", ""},
		"IPIP on Ethernet":           {wireGuard + "ip link add top type ipip remote 10.77.0.1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			defer guest.Sh(t, "for d in top low side; do ip link delete $d || true; done")
			guest.Sh(t, `%s; ip address add 10.84.0.2/24 dev top; ip link set top up
				ip neighbour add 10.84.0.1 dev top lladdr 02:00:00:00:00:01`, c.script)
			route, err := RouteTo(aggregator)
			if err != nil {
				t.Fatal(err)
			}
			if got := ChannelOf(wire.EBPF, CheckDevices(route, aggregator)); got.Reason != c.want {
				t.Errorf("got %+v", got)
			}
		})
	}
}
