//go:build lab

// Package trials kills kernels in every way, and counts how often the last gasp from eBPF is heard. The guests are no
// nodes, have two CPUs, and reboot by themselves. EPITAPH_TRIES says how often to try each way.
package trials

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
)

const (
	sysrq = "echo c > /proc/sysrq-trigger"
	oops  = "busybox insmod /oopsp.ko.gz"
	// What a dying kernel has saved. The first also empties pstore, which is small.
	inPstore = "mount -t pstore none /sys/fs/pstore; cat /sys/fs/pstore/dmesg-*; rm -f /sys/fs/pstore/*"
	inKdump  = "cat /var/crash/*/dmesg.*; rm -rf /var/crash/*"
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// trial is a guest, and its present boot.
type trial struct {
	*listener
	guest, arch, boot string
	// saved is the log that the kernel saved at its last death.
	saved string
}

func newTrial(t *testing.T, l *listener, guest string) *trial {
	tr := &trial{listener: l, guest: guest, arch: lab.Arch(t, guest)}
	tr.awaitBoot(t, "pkill -x trial; "+inPstore)
	tr.install(t, "/trial", "/agent/trial")
	tr.install(t, "/epitaph-last-gasp", "/agent/sender")
	if tr.arch == "amd64" {
		lab.FaultyModule(t, guest, "oopsp", "init_module")
		lab.FaultyModule(t, guest, "oopsi", "dummy_xmit")
	}
	t.Log(guest, "runs", strings.TrimSpace(lab.SSH(t, guest, "uname -rm")))
	return tr
}

// install builds a package of this repository, as a program on the guest.
func (tr *trial) install(t *testing.T, program, source string) {
	built := t.TempDir() + program
	lab.Run(t, "env", "GOARCH="+tr.arch, "go", "build", "-tags=guest", "-ldflags=-s -w", "-o", built, lab.Repo+source)
	lab.Upload(t, tr.guest, built, program)
}

// onGuests shares out the tests, and returns when all have run.
func onGuests(t *testing.T, tests map[string]func(*testing.T, *trial)) {
	l := listen(t)
	due := make(chan string, len(tests))
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		due <- name
	}
	close(due)
	for _, guest := range lab.Guests(t) {
		t.Run(guest, func(t *testing.T) {
			t.Parallel()
			tr := newTrial(t, l, guest)
			for name := range due {
				t.Run(name, func(t *testing.T) { tests[name](t, tr) })
			}
		})
	}
}

// awaitPort waits until the guest's SSH port answers, or until it does not. SSH itself would wait long for a dead guest.
func (tr *trial) awaitPort(t *testing.T, open bool) {
	t.Helper()
	lab.Eventually(t, func() error {
		connection, err := net.DialTimeout("tcp", lab.GuestIP(tr.guest)+":22", time.Second)
		if err == nil {
			_ = connection.Close()
		}
		return lab.Unless((err == nil) == open, "connecting to %s gives %v", tr.guest, err)
	})
}

// awaitBoot waits for a new one, and returns what a script prints in it.
func (tr *trial) awaitBoot(t *testing.T, script string) (output string) {
	t.Helper()
	if tr.boot != "" {
		tr.awaitPort(t, false)
	}
	lab.Eventually(t, func() error {
		tr.awaitPort(t, true)
		got, err := lab.Try(nil, "timeout", "20", lab.Repo+"/scripts/lab", "ssh", tr.guest,
			fmt.Sprintf(`read -r boot < /proc/sys/kernel/random/boot_id; [ "$boot" != "%s" ] || exit 1; echo "$boot"; { %s; } 2> /dev/null; sync`, tr.boot, script))
		if err == nil {
			tr.boot, output, _ = strings.Cut(got, "\n")
		}
		return err
	})
	return output
}

// start runs the channel towards one of the listener's addresses, and returns its log once that says whether it is proven.
// The kubelet's settings are the same, but for a wait of 10 s. Like the agent, it writes nothing to the console.
func (tr *trial) start(t *testing.T, before, listenerIP string) (log string) {
	t.Helper()
	return lab.SSH(t, tr.guest, fmt.Sprintf(`set -e; sysctl -qw kernel.panic=1 kernel.panic_on_oops=1; %s
		: > /trial.log; /trial %s:%d %s > /trial.log 2>&1 < /dev/null &
		until grep -Eq 'state=(ok|unsupported)' /trial.log; do sleep 0.3; done; cat /trial.log`,
		cmp.Or(before, ":"), listenerIP, listenerPort, tr.boot))
}

// arm returns once the channel is proven.
func (tr *trial) arm(t *testing.T, d death) {
	t.Helper()
	if log := tr.start(t, d.before, cmp.Or(d.listenerIP, lab.HostIP)); !strings.Contains(log, "state=ok") {
		t.Fatalf("the channel is not proven: %s", log)
	}
}

// death is a way to kill a kernel.
type death struct {
	name, before, trigger string
	// listenerIP is set if the way there is not the lab's Ethernet.
	listenerIP string
	// message begins the panic's.
	message string
	// The script prints what the kernel has saved, which must hold the text.
	saved, savedText string
}

// die returns whether the panic was heard with its message, and with the whole log.
func (tr *trial) die(t *testing.T, d death, cpu int) (heard, whole bool) {
	t.Helper()
	dying := tr.boot
	if d.trigger == "" {
		lab.Run(t, lab.Repo+"/scripts/lab", "nmi", tr.guest)
	} else {
		lab.Soon(t, tr.guest, fmt.Sprintf("taskset -c %d sh -c '%s'", cpu, d.trigger))
	}
	tr.saved = tr.awaitBoot(t, cmp.Or(d.saved, inPstore))
	if want := cmp.Or(d.savedText, "not syncing: "+d.message); tr.arch == "amd64" && !strings.Contains(tr.saved, want) { // the arm64 guest has no pstore
		t.Errorf("the kernel has not saved %q, but %.300q", want, tr.saved)
	}
	for _, frame := range tr.of(dying, gaspframe.Panic) {
		heard = strings.HasPrefix(string(frame.Text), d.message)
		if !heard {
			t.Errorf("got the message %q, want %q", frame.Text, d.message)
		}
	}
	if !heard {
		console := lab.Run(t, lab.Repo+"/scripts/lab", "logs", tr.guest)
		t.Logf("not heard:\n%s", console[max(len(console)-4000, 0):])
	}
	if hold, found := tr.lastHold(); found {
		t.Logf("%s on CPU %d: the other CPU stopped after %v; the whole log came: %v", d.name, cpu, hold, tr.wholeLog(dying))
	}
	return heard, tr.wholeLog(dying)
}

// panicSpan matches the kernel's last line before panic(), and its first after it has stopped the other CPUs.
var panicSpan = regexp.MustCompile(`\[ *([0-9.]+)\].*\n.*Kernel panic - not syncing(?s:.*?)\[ *([0-9.]+)\].*Kernel Offset:`)

// lastHold is the time between those lines in the saved log. One that kdump has saved lacks the second.
func (tr *trial) lastHold() (hold time.Duration, found bool) {
	times := panicSpan.FindStringSubmatch(tr.saved)
	if times == nil {
		return 0, false
	}
	began, beganErr := time.ParseDuration(times[1] + "s")
	ended, endedErr := time.ParseDuration(times[2] + "s")
	return ended - began, beganErr == nil && endedErr == nil
}

func (tr *trial) count(t *testing.T, d death, tries int) {
	var heard, whole int
	for i := range tries {
		tr.arm(t, d)
		message, log := tr.die(t, d, i%2)
		if message {
			heard++
		}
		if log {
			whole++
		}
	}
	t.Logf("%s: heard %d of %d, with the whole log %d", d.name, heard, tries, whole)
	if heard < tries {
		t.Fail()
	}
}

var (
	bySysrq = death{name: "sysrq", trigger: sysrq, message: "sysrq triggered crash"}
	byOops  = death{name: "oops in a process", trigger: oops, message: "Fatal exception"}
)

const load = `for i in 1 2 3 4 5 6 7 8; do sh -c "while :; do :; done" & done
	while :; do dd if=/dev/zero of=/load bs=1M count=50 conv=fsync; done &
	while :; do /bin/true; done &
	bash -c "cat /dev/zero > /dev/udp/10.77.0.9/9" &
	sleep 2; ` + sysrq

func tries(t *testing.T) int {
	count, err := strconv.Atoi(cmp.Or(os.Getenv("EPITAPH_TRIES"), "1"))
	lab.Check(t, err)
	return count
}

func TestShareHeard(t *testing.T) {
	tests := map[string]func(*testing.T, *trial){}
	for _, d := range []death{
		bySysrq,
		{name: "init's exit", trigger: "kill -USR1 1", message: "Attempted to kill init!"},
		{name: "panic_on_oom", before: "sysctl -qw vm.panic_on_oom=1 vm.nr_hugepages=750", trigger: "tail /dev/zero", message: "Out of memory: system-wide panic_on_oom"},
		{name: "NMI", before: "sysctl -qw kernel.unknown_nmi_panic=1", message: "NMI: Not continuing"},
		byOops,
		{ // netem sends the first packet later, from a timer
			name: "oops in an interrupt", before: "busybox insmod /oopsi.ko.gz numdummies=0; ip link add faulty type oopsi; tc qdisc add dev faulty root netem delay 200ms",
			trigger: "ip link set faulty up", message: "Fatal exception in interrupt",
		},
		{name: "heavy load", before: "ip neighbour add 10.77.0.9 dev eth0 lladdr 02:00:00:00:00:09", trigger: load, message: "sysrq triggered crash"},
		{name: "kdump", before: lab.LoadCrashKernel, trigger: oops, message: gaspframe.OopsMessage, saved: inKdump, savedText: "invalid opcode"},
	} {
		tests[d.name] = func(t *testing.T, tr *trial) { tr.count(t, d, tries(t)) }
	}
	onGuests(t, tests)
}

func TestOtherSetUps(t *testing.T) {
	tests := map[string]func(*testing.T, *trial){
		"dead senders cost neither the reboot nor pstore": testDeadSenders,
		"nothing that the kernel survives sets it off":    testSurvival,
		"WireGuard delivers tests and is not proven":      testWireGuard,
		"VXLAN on Ethernet is proven and heard":           testVXLAN,
	}
	for _, d := range []death{
		{name: "a panic with kdump", before: lab.LoadCrashKernel, trigger: sysrq, message: bySysrq.message, saved: inKdump},
		{
			name:    "crash_kexec_post_notifiers",
			before:  lab.LoadCrashKernel + "; echo 1 > /sys/module/kernel/parameters/crash_kexec_post_notifiers",
			trigger: oops, message: "Fatal exception", saved: "(" + inPstore + ") > /dev/null; " + inKdump,
		},
		{name: "only TCP", before: "iptables -A OUTPUT -p udp -j DROP", trigger: sysrq, message: bySysrq.message},
	} {
		tests[d.name] = func(t *testing.T, tr *trial) { tr.count(t, d, 1) }
	}
	onGuests(t, tests)
}

func testDeadSenders(t *testing.T, tr *trial) {
	tr.arm(t, bySysrq)
	lab.SSH(t, tr.guest, "pkill -STOP -x trial; pkill -STOP -f ^/epitaph-last-gasp")
	if heard, _ := tr.die(t, bySysrq, 0); heard {
		t.Error("a stopped sender was heard")
	}
}

func testSurvival(t *testing.T, tr *trial) {
	tr.arm(t, death{before: lab.LoadCrashKernel + "; sysctl -qw kernel.panic_on_oops=0"})
	survived := tr.boot
	lab.SSH(t, tr.guest, "echo '<0>Kernel panic - not syncing: forged' > /dev/kmsg; "+oops+"; dmesg | grep -q 'invalid opcode'")
	lab.Soon(t, tr.guest, "busybox reboot -f") // which stops the other CPUs as a panic does
	tr.awaitBoot(t, inPstore)
	if frames := append(tr.of(survived, gaspframe.Panic), tr.of(survived, gaspframe.Log)...); len(frames) > 0 {
		t.Errorf("got %q", frames[0].Text)
	}
}

// TestEachKernel is for guests of any kernel and architecture.
func TestEachKernel(t *testing.T) {
	l := listen(t)
	for _, guest := range lab.Guests(t) {
		t.Run(guest, func(t *testing.T) { newTrial(t, l, guest).count(t, bySysrq, 2) })
	}
}
