//go:build guest

package netconsole

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"epitaph.dev/epitaph/agent/internal/coverage"
	"epitaph.dev/epitaph/agent/internal/guest"
	"epitaph.dev/epitaph/agent/internal/host"
	"epitaph.dev/epitaph/internal/sources"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

func TestMain(m *testing.M) { guest.Main(m) }

// The guest has not loaded the module yet, which is why this test and the next are the first.
func TestWithoutTheModule(t *testing.T) {
	if exists(targets) {
		guest.Sh(t, "modprobe -r netconsole")
	}
	guest.Sh(t, "mount -t tmpfs none /lib/modules")
	defer guest.Sh(t, "umount /lib/modules")
	if err := prepare(t.Context(), "/"); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "netconsole") {
		t.Errorf("got %v", err)
	}
	if err := prepare(t.Context(), host.Root(t.TempDir())); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("without modprobe: got %v", err)
	}
}

func TestAContainerLoadsNoModule(t *testing.T) {
	if got := runOnce(t, guest.Container(t), "10.77.0.1:6666"); got.Reason != wire.ReasonContainer || exists("/sys/module/netconsole") {
		t.Errorf("got %+v", got)
	}
}

func TestTargetsFollowTheNetwork(t *testing.T) {
	if err := prepare(t.Context(), "/"); err != nil {
		t.Fatal(err)
	}
	// Frames sent to a dummy device go nowhere.
	guest.Sh(t, `modprobe dummy numdummies=0; ip link add test0 type dummy; ip link set test0 arp on up
		ip address add 10.80.0.2/24 dev test0; ip neighbour add 10.80.0.1 dev test0 lladdr 02:00:00:00:00:01
		ip neighbour add 10.80.0.9 dev test0 lladdr 02:00:00:00:00:09; ip route add 10.81.0.0/24 via 10.80.0.9`)
	ours := target(targets + "/test")
	t.Cleanup(func() {
		guest.Sh(t, "for t in %s*; do rmdir $t/userdata/epitaph || true; rmdir $t; done; ip link del test0", ours)
	})

	var board sources.Board
	var aggregator string
	newKeeper := func() *Manager {
		return &Manager{Name: "test", Source: board.Add("netconsole"), OnChange: func(Status) {}, Aggregators: func() (all []netip.AddrPort) {
			for address := range strings.FieldsSeq(aggregator) {
				all = append(all, netip.MustParseAddrPort(address))
			}
			return all
		}}
	}
	manager := newKeeper()
	expect := func(want string) {
		t.Helper()
		guest.Eventually(t, func() error {
			manager.reconcile()
			got := strings.Fields(guest.Sh(t,
				"cd %s && cat enabled extended dev_name local_ip remote_ip remote_port remote_mac || true", ours))
			if strings.Join(got, " ") != want {
				return fmt.Errorf("got %q, want %q; the source is %+v", got, want, board.All())
			}
			return nil
		})
	}

	expectKeys := func(keys *epitaphv1.BootKeys, aggregator netip.AddrPort) {
		t.Helper()
		want := fmt.Sprint(keys.GetSourcePort(), " ", false)
		if exists(ours.file("userdata")) {
			want = fmt.Sprint(keys.GetUserdataPort(), " ", keys.GetSecret(), true)
		}
		if got := fmt.Sprint(ours.get("local_port"), " ", ours.get(secretFile), manager.Target(aggregator).GetUserdata()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	aggregator = "10.80.0.1:6666"
	if manager.reconcile(); exists(string(ours)) || !errors.Is(manager.pointAll(manager.Aggregators()), coverage.ErrNoKey) {
		t.Errorf("without keys: got %+v", manager.Status())
	}
	keys := &epitaphv1.BootKeys{Secret: strings.Repeat("K", 32), SourcePort: 7001, UserdataPort: 7002}
	manager.SetKeys(keys)
	expect("1 1 test0 10.80.0.2 10.80.0.1 6666 02:00:00:00:00:01")
	first := netip.MustParseAddrPort(aggregator)
	behindGateway := netip.MustParseAddrPort("10.81.0.5:7777")
	expectKeys(keys, first)
	if info, err := os.Stat(string(ours)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("others can read the secrets: %v, %v", info, err)
	}

	t.Log("the next hop's MAC address changes")
	guest.Sh(t, "ip neighbour replace 10.80.0.1 dev test0 lladdr 02:00:00:00:00:02")
	expect("1 1 test0 10.80.0.2 10.80.0.1 6666 02:00:00:00:00:02")

	t.Log("the aggregator moves behind a gateway")
	aggregator = "10.81.0.5:7777"
	const routed = "1 1 test0 10.80.0.2 10.81.0.5 7777 02:00:00:00:00:09"
	expect(routed)

	t.Log("the agent restarts while no aggregator is ready")
	aggregator = ""
	manager = newKeeper()
	expect(routed)
	expectKeys(keys, behindGateway)

	t.Log("the route changes, to a gateway that has to be resolved")
	aggregator = "10.81.0.5:7777"
	own := strings.Fields(guest.Sh(t, "ip -br -4 address show eth0"))[2]
	guest.Sh(t, "ip route replace 10.81.0.0/24 via 10.77.0.1; ip neighbour del 10.77.0.1 dev eth0")
	t.Cleanup(func() { guest.Sh(t, "ip route del 10.81.0.0/24") })
	onEthernet := fmt.Sprintf("1 eth0 %s 10.81.0.5 7777 52:54:00:77:00:fe", strings.TrimSuffix(own, "/24"))
	expect("1 " + onEthernet)
	expectKeys(keys, behindGateway)
	manager.SetKeys(keys)

	t.Log("the aggregator moves to this node")
	aggregator = "10.80.0.2:6666"
	expect("0 " + onEthernet)
	if status := board.All()["netconsole"]; manager.Target(behindGateway) != nil || !strings.Contains(status.Detail, "this node") {
		t.Errorf("got the status %+v", status)
	}

	t.Log("a VLAN on a bond, beside a local aggregator and then a second remote one")
	guest.Sh(t, `modprobe -a bonding 8021q; ip link add test1 type dummy; ip link add testbond type bond mode active-backup; ip link set test1 master testbond
		ip link add testvlan link testbond type vlan id 7; ip link set testbond up; ip link set testvlan arp on up
		ip address add 10.83.0.2/24 dev testvlan; ip neighbour add 10.83.0.1 dev testvlan lladdr 02:00:00:00:00:07`)
	t.Cleanup(func() { guest.Sh(t, "ip link del testvlan; ip link del testbond; ip link del test1") })
	const tagged = "1 1 testvlan 10.83.0.2 10.83.0.1 6666 02:00:00:00:00:07"
	aggregator = "10.80.0.2:6666 10.83.0.1:6666"
	expect(tagged)
	aggregator = "10.80.0.1:6666 10.83.0.1:6666"
	expect(tagged)
	if manager.Target(first) == nil || manager.Status().Reason != unconfirmed() {
		t.Errorf("got the status %+v and the coverage %+v", board.All(), manager.Status())
	}

	t.Log("the authority is replaced")
	keys = &epitaphv1.BootKeys{Secret: strings.Repeat("L", 32), SourcePort: 7003, UserdataPort: 7004}
	manager.SetKeys(keys)
	expect(tagged)
	expectKeys(keys, first)
}

func TestEachChangeOfTheNetworkIsNoticed(t *testing.T) {
	guest.Sh(t, "modprobe dummy numdummies=0; ip link add test0 type dummy")
	t.Cleanup(func() { guest.Sh(t, "ip link del test0; ip rule del priority 7") })
	network, err := subscribe()
	if err != nil {
		t.Fatal(err)
	}
	defer network.close()
	for _, change := range []string{
		"ip link set test0 arp on up",
		"ip address add 10.80.0.2/24 dev test0",
		"ip neighbour add 10.80.0.1 dev test0 lladdr 02:00:00:00:00:01",
		"ip route add 10.81.0.0/24 via 10.80.0.1",
		"ip rule add priority 7 to 10.81.0.0/24 table 7",
		"seq -f 'route add 10.82.0.%g dev test0' 200 | ip -batch -", // more than the socket holds
	} {
		guest.Eventually(t, func() error {
			if network.take() {
				return errors.New("the network is still changing")
			}
			return nil
		})
		guest.Sh(t, "%s", change)
		if !network.take() {
			t.Errorf("missed: %s", change)
		}
	}
}

// unconfirmed is the reason on this kernel, for a target whose test lines go nowhere.
func unconfirmed() wire.Reason {
	if strings.HasPrefix(host.Setting("/proc/sys/kernel/osrelease"), "7.") && host.Setting("/proc/sys/kernel/panic") != "0" {
		return wire.ReasonNoFlush
	}
	return wire.ReasonUnconfirmed
}

func TestABridgeIsNeverArmed(t *testing.T) {
	if err := prepare(t.Context(), "/"); err != nil {
		t.Fatal(err)
	}
	guest.Sh(t, `modprobe dummy numdummies=0; modprobe 8021q; ip link add test0 type dummy; ip link add testbridge type bridge; ip link set test0 master testbridge up
		ip link add testvlan link testbridge type vlan id 7; ip link set testbridge up; ip link set testvlan up; ip link add testpod type veth peer name testpeer
		ip address add 10.80.0.2/24 dev testbridge; ip neighbour add 10.80.0.1 dev testbridge lladdr 02:00:00:00:00:01
		ip address add 10.83.0.2/24 dev testvlan; ip neighbour add 10.83.0.1 dev testvlan lladdr 02:00:00:00:00:01`)
	t.Cleanup(func() {
		guest.Sh(t, "for d in testvlan testbridge test0 testpod; do ip link del $d; done")
		if err := Disarm("test"); err != nil {
			t.Error(err)
		}
	})
	for name, aggregator := range map[string]string{"on a bridge": "10.80.0.1:6666", "on its VLAN": "10.83.0.1:6666"} {
		if got := runOnce(t, "/", aggregator); targetOf("test", 0).read().enabled || got.Reason != wire.ReasonBridge {
			t.Errorf("%s: got %+v", name, got)
		}
		guest.Sh(t, "ip link set testpod master testbridge; ip link set testpod nomaster")
	}
}

// A test line would arrive, since the process behind the tap still runs then.
func TestAVPNsTapIsNeverArmed(t *testing.T) {
	guest.Sh(t, `modprobe tun; ip tuntap add testtap mode tap; ip link set testtap up
		ip address add 10.80.0.2/24 dev testtap; ip neighbour add 10.80.0.1 dev testtap lladdr 02:00:00:00:00:01`)
	defer guest.Sh(t, "ip link del testtap")
	if got := runOnce(t, "/", "10.80.0.1:6666"); got.Reason != wire.ReasonTunnel || got.Suffices || targetOf("test", 0).read().enabled {
		t.Errorf("got %+v", got)
	}
}

func runOnce(t *testing.T, root host.Root, aggregators string) Status {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k := &Manager{Name: "test", Root: root, Source: new(sources.Board).Add("netconsole"), OnChange: func(Status) { cancel() }, Aggregators: func() (all []netip.AddrPort) {
		for address := range strings.FieldsSeq(aggregators) {
			all = append(all, netip.MustParseAddrPort(address))
		}
		return all
	}}
	k.SetKeys(&epitaphv1.BootKeys{Secret: strings.Repeat("K", 32), SourcePort: 7001, UserdataPort: 7002})
	if err := k.Run(ctx); err != nil {
		t.Fatal(err)
	}
	return k.Status()
}
