//go:build guest

// trial arms the last gasp from eBPF in a guest that is no node, as the agent does. Such a guest boots in seconds, and so
// can die many times. Its arguments are the listener's address and the boot's ID. The key is all zeros, and the listener
// confirms a test by sending its text to the same port on the guest.
package main

import (
	"context"
	"log"
	"net"
	"net/netip"
	"os"

	"epitaph.dev/epitaph/agent/internal/ebpfgasp"
	"epitaph.dev/epitaph/agent/internal/notify"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/sources"
)

func main() {
	listener := netip.MustParseAddrPort(os.Args[1])
	confirmations, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(listener.Port())})
	if err != nil {
		log.Fatal(err)
	}
	manager := &ebpfgasp.Manager{
		Woken:       &notify.Signal{},
		Node:        "trial",
		BootID:      os.Args[2],
		Root:        "/",
		Sender:      "/epitaph-last-gasp",
		Hold:        ebpfgasp.DefaultHold,
		Source:      new(sources.Board).Add("lastgasp"),
		Aggregators: func() []netip.AddrPort { return []netip.AddrPort{listener} },
		Needed:      func() bool { return true },
		OnChange:    func() {},
	}
	manager.SetKey(make([]byte, gaspframe.KeyBytes))
	go func() {
		text := make([]byte, 64)
		for {
			n, err := confirmations.Read(text)
			if err == nil {
				manager.ConfirmTest(listener, string(text[:n]))
			}
		}
	}()
	log.Fatal(manager.Run(context.Background()))
}
