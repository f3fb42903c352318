//go:build lab

package trials

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
)

// testWireGuard panics a kernel whose way to the listener is its own WireGuard. That encrypts in worker threads, on any
// CPU, so whether a panic is heard is luck.
func testWireGuard(t *testing.T, tr *trial) {
	const listenerIP = "10.78.0.1"
	setUp := startWireGuard(t, tr.guest)
	heard := 0
	for i := range tries(t) {
		log := tr.start(t, setUp, listenerIP)
		if strings.Contains(log, "state=ok") || !strings.Contains(log, "wg0") {
			t.Errorf("the channel reports: %s", log)
		}
		lab.Eventually(t, func() error { return lab.Unless(len(tr.of(tr.boot, gaspframe.Test)) > 0, "no test has come") })
		if message, _ := tr.die(t, []death{bySysrq, byOops}[i/2%2], i%2); message {
			heard++
		}
	}
	t.Logf("over WireGuard: heard %d of %d", heard, tries(t))
}

// startWireGuard runs the host's end in user space, since its kernel may lack the module. It returns the script that sets
// up the guest's.
func startWireGuard(t *testing.T, guest string) (script string) {
	wg, err := exec.LookPath("wg")
	lab.Check(t, err)
	lab.Upload(t, guest, wg, "/wg")
	newKeys := func() (private, public string) {
		private = lab.Run(t, wg, "genkey")
		public, err := lab.Try(strings.NewReader(private), wg, "pubkey")
		lab.Check(t, err)
		return strings.TrimSpace(private), strings.TrimSpace(public)
	}
	hostKey, hostPublic := newKeys()
	guestKey, guestPublic := newKeys()

	device := fmt.Sprint("wg", os.Getpid()) // its control socket has this name too, in a folder that all labs share
	daemon := exec.CommandContext(t.Context(), "wireguard-go", "--foreground", device)
	daemon.Cancel = func() error { return daemon.Process.Signal(syscall.SIGTERM) }
	lab.Check(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() }) // the context has ended it
	lab.Eventually(t, func() error {
		_, err := lab.Try(strings.NewReader(hostKey), wg, "set", device,
			"listen-port", "51820", "private-key", "/dev/stdin", "peer", guestPublic, "allowed-ips", "10.78.0.2/32")
		return err
	})
	lab.Run(t, "ip", "address", "add", "10.78.0.1/24", "dev", device)
	lab.Run(t, "ip", "link", "set", device, "up")
	return fmt.Sprintf(`ip link add wg0 type wireguard
		echo %s | /wg set wg0 private-key /dev/fd/0 peer %s endpoint %s:51820 allowed-ips 10.78.0.1/32
		ip address add 10.78.0.2/24 dev wg0; ip link set wg0 up`, guestKey, hostPublic, lab.HostIP)
}

// testVXLAN is the near miss: a tunnel that wraps each packet within the sender's own system call.
func testVXLAN(t *testing.T, tr *trial) {
	const setUp = "ip link add vx0 type vxlan id 7 dstport 4789 remote %s; ip address add %s/24 dev vx0; ip link set vx0 up"
	d := bySysrq
	d.name = "over VXLAN"
	d.listenerIP = "10.78.1.1"
	d.before = fmt.Sprintf(setUp, lab.HostIP, "10.78.1.2")
	lab.Run(t, "sh", "-ec", fmt.Sprintf(setUp, lab.GuestIP(tr.guest), d.listenerIP))
	defer lab.Run(t, "ip", "link", "delete", "vx0")
	tr.count(t, d, tries(t))
}
