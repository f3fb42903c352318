//go:build lab

package scenarios

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
)

// TestEBPF needs a lab of its own. node1 has Linux 7, and node2 has 6.1 without the netconsole module. Each has two CPUs,
// and reboots by itself.
func TestEBPF(t *testing.T) {
	guests := [2]*guest{
		{name: "node1", address: "10.77.0.11", proof: api.ProofSignature, oldPort: "6665", oldSecret: "guessed"},
		{name: "node2", address: "10.77.0.12", proof: api.ProofSignature, oldPort: "6665", oldSecret: "guessed", noNetconsole: true},
	}
	_ = t.Run("coverage", func(t *testing.T) { testChannels(t, guests) }) &&
		both(t, "living nodes", guests, (*guest).testSurvival) &&
		t.Run("an API outage", func(t *testing.T) { testOutage(t, guests) }) &&
		both(t, "a panic and a return", guests, (*guest).testPanic) &&
		t.Run("with a stopped agent", func(t *testing.T) {
			t.Run("kdump's log", func(t *testing.T) { t.Parallel(); guests[0].testKdumpLog(t) })
			t.Run("a fresh aggregator", func(t *testing.T) { t.Parallel(); guests[1].testFreshAggregator(t) })
		}) &&
		t.Run("lockdown", guests[0].testLockdown)
}

func (g *guest) awaitChannel(t *testing.T, channel, state, reason string) {
	t.Helper()
	lab.AwaitMetric(t, g.address+":9472",
		fmt.Sprintf(`epitaph_agent_last_gasp_channel{channel=%q,reason=%q,state=%q}`, channel, reason, state), 1)
}

func testChannels(t *testing.T, guests [2]*guest) {
	if release := lab.Node(t, "node1").Status.NodeInfo.KernelVersion; !strings.HasPrefix(release, "7.") {
		t.Fatalf("node1 runs %s", release)
	}
	guests[0].awaitChannel(t, "netconsole", "unsupported", "no-flush")
	guests[1].awaitChannel(t, "netconsole", "unsupported", "no-module")
	lab.AwaitMetric(t, metrics, `epitaph_last_gasp_nodes{channel="ebpf",reason="none",state="proven"}`, 2)

	t.Log("node2's firewall allows only TCP, and its senders are killed")
	lab.SSH(t, "node2", "iptables -A OUTPUT -p udp -j DROP; pkill -KILL -f ^/epitaph-last-gasp")
	lab.AwaitSource(t, "node2", "lastgasp", "ok", "by TCP")
	lab.AwaitSource(t, "node1", "lastgasp", "ok", "by UDP")

	status, _ := lab.Try(nil, lab.Repo+"/bin/kubectl-epitaph", "status", "--aggregator="+lab.HostIP+":9470")
	if got := regexp.MustCompile(`(?m)^node[12] .* proven by ebpf$`).FindAllString(status, -1); len(got) != 2 {
		t.Errorf("got %s", status)
	}
	for _, g := range guests {
		if got := lab.Run(t, lab.Repo+"/bin/kubectl-epitaph", "drill", g.name); !regexp.MustCompile(`ebpf: +a test has just arrived`).MatchString(got) {
			t.Errorf("got %s", got)
		}
	}
	own := lab.SSH(t, "node1", "nsenter -p -t $(pidof epitaph-agent) cat /proc/sys/kernel/pid_max; cat /proc/sys/kernel/pid_max")
	if limits := strings.Fields(own); limits[0] != limits[1] {
		t.Errorf("the agent and the kubelet see the pid_max %v", limits)
	}
}

// forgeFrames sends what a pod or an eavesdropper could make of the channel from eBPF.
func (g *guest) forgeFrames(t *testing.T) {
	t.Helper()
	for _, key := range []string{"", g.oldSecret, strings.Repeat("\x00", gaspframe.KeyBytes)} {
		frame := gaspframe.NewSealer(g.name, g.boot, []byte(key)).Append(nil, gaspframe.Panic, 0, 0, []byte("forged"))
		lab.Netconsole(t, g.address, 6665, lab.HostIP, string(frame))
	}
}

// The senders are stopped too, and so only the crash kernel can tell.
func (g *guest) testKdumpLog(t *testing.T) {
	g.awaitProven(t)
	pod := g.job(t, "kdump")
	boot := g.bootID(t)
	lab.SSH(t, g.name, lab.LoadCrashKernel)
	g.oops(t, "pkill -STOP epitaph-agent; pkill -STOP -f ^/epitaph-last-gasp; "+configFS+"echo 0 > enabled; sync")
	if r := lab.AwaitDeath(t, g.name, boot, api.NodeKernelPanic, api.OutcomeAnnotated); r.Proof != api.ProofKdump || r.Function != "dummy_init_module" {
		t.Errorf("got %+v", r)
	}
	lab.AwaitRecord(t, pod, api.NodeKernelPanic, api.FaultNode, `panicked: "`+gaspframe.OopsMessage)
}

func (g *guest) testFreshAggregator(t *testing.T) {
	g.awaitProven(t)
	boot := g.bootID(t)
	lab.SSH(t, g.name, "pkill -STOP epitaph-agent; sysctl -qw kernel.panic=0")
	labDoes(t, "boot", "aggregator")
	lab.Panic(t, g.name)
	if r := lab.AwaitDeath(t, g.name, boot, api.NodeKernelPanic, api.OutcomeDeleted); r.Proof != api.ProofSignature || r.Message != "sysrq triggered crash" {
		t.Errorf("got %+v", r)
	}
}

func (g *guest) testLockdown(t *testing.T) {
	lab.SSH(t, g.name,
		"mount -t securityfs none /sys/kernel/security; echo confidentiality > /sys/kernel/security/lockdown; pkill -KILL epitaph-agent")
	g.awaitChannel(t, "ebpf", "unsupported", "lockdown")
	lab.AwaitMetric(t, g.address+":9472", `epitaph_agent_netconsole_coverage{coverage="unsupported"}`, 1)
	for _, source := range []string{"exits", "disk"} {
		lab.AwaitSource(t, g.name, source, "unsupported", "lockdown")
	}
	lab.AwaitSource(t, g.name, "oom", "ok", "")
}
