package limits

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"epitaph.dev/epitaph/bpf"
)

func TestWhichLostPeersAreReported(t *testing.T) {
	const exit = time.Hour
	peer := func(host byte, before, silent time.Duration) bpf.LostPeer {
		return bpf.LostPeer{Address: netip.AddrFrom4([4]byte{10, 0, 0, host}), Time: exit - before, Silent: silent}
	}
	all := []bpf.LostPeer{
		{Address: netip.IPv6Loopback(), Time: exit}, peer(100, time.Minute, 0), peer(101, -time.Millisecond, 0),
		peer(200, -time.Millisecond, 10*time.Minute), // closed by the exit
	}
	for host := range byte(10) {
		all = append(all, peer(host, time.Duration(10-host)*time.Second, 0))
	}
	var got []string
	for _, chosen := range choosePeers(all, exit) {
		got = append(got, fmt.Sprint(chosen.GetAddress()[len("10.0.0."):], "@", chosen.GetMillisecondsBefore()/1000))
	}
	if want := "[200@599 0@10 1@9 2@8 3@7 6@4 7@3 8@2 9@1]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
