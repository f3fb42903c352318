package kernellog

import (
	"fmt"
	"strings"
	"testing"
)

var ordinaryLines = []string{
	"pci 0000:00:1f.2: [8086:2922] type 00 class 0x010601 conventional PCI endpoint",
	"cni0: port 2(vethba855672) entered forwarding state",
	"IPv6: ADDRCONF(NETDEV_CHANGE): eth0: link becomes ready",
	"ACPI: PCI: Interrupt link LNKA configured for IRQ 10",
	"EXT4-fs (nvme0n1p1): mounted filesystem 3e1c with ordered data mode. Quota mode: none.",
	`audit: type=1400 audit(1700000000.123:42): apparmor="STATUS" operation="profile_load" name="/usr/bin/man" pid=412 comm="parser"`,
	"BIOS-e820: [mem 0x0000000000100000-0x00000000bffdffff] usable",
	"systemd[1]: Started systemd-journald.service - Journal Service.",
}

// BenchmarkOrdinaryLog reads 1 MiB in each round.
func BenchmarkOrdinaryLog(b *testing.B) {
	var log strings.Builder
	for i := 0; log.Len() < 1<<20; i++ {
		fmt.Fprintf(&log, "[%5d.%06d] %s\n", i/10, i, ordinaryLines[i%len(ordinaryLines)])
	}
	for b.Loop() {
		if report, err := ReadFile(strings.NewReader(log.String())); err != nil || report.Cause != "" {
			b.Fatal(report, err)
		}
	}
}
