//go:build lab

// Package scenarios kills and frightens real nodes. Each test needs a lab of its own, with the aggregator on the host.
package scenarios

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

const (
	metrics  = "127.0.0.1:9471"
	configFS = "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/netconsole/epitaph; "
)

func TestMain(m *testing.M) {
	lab.Connect()
	os.Exit(m.Run())
}

// guest is a node, and what a forger may know of its first boot.
type guest struct {
	name, address      string
	oldPort, oldSecret string
	oopses             int
	// proof is what its panic comes with, and boot is that of its last witness.
	proof        api.Proof
	boot         string
	noNetconsole bool
}

func (g *guest) bootID(t *testing.T) string { return lab.Node(t, g.name).Status.NodeInfo.BootID }

func labDoes(t *testing.T, words ...string) {
	t.Helper()
	lab.Run(t, lab.Repo+"/scripts/lab", words...)
}

// both runs a step for the two guests at once.
func both(t *testing.T, name string, guests [2]*guest, step func(*guest, *testing.T)) bool {
	return t.Run(name, func(t *testing.T) {
		for _, g := range guests {
			t.Run(g.name, func(t *testing.T) { t.Parallel(); step(g, t) })
		}
	})
}

func (g *guest) awaitProven(t *testing.T) {
	t.Helper()
	lab.AwaitMetric(t, g.address+":9472", `epitaph_agent_netconsole_coverage{coverage="proven"}`, 1)
}

func (g *guest) job(t *testing.T, name string) *corev1.Pod {
	t.Helper()
	name += "-" + g.name
	t.Cleanup(func() { lab.Run(t, "kubectl", "delete", "job", name, "--wait=false") })
	return lab.AwaitPod(t, lab.StartJob(t, name, "nodeSelector: {kubernetes.io/hostname: "+g.name+"}").Name, lab.InPhase(corev1.PodRunning))
}

func demandFreeRetry(t *testing.T, first *corev1.Pod) {
	t.Helper()
	lab.AwaitJobPod(t, first.Labels["job-name"], func(p *corev1.Pod) bool { return p.UID != first.UID })
}

// node1 has Linux 6.12 and systemd, and node2 6.1. Each has one CPU, and so only netconsole. The steps share them, and so have an order.
func TestNetconsole(t *testing.T) {
	guests := [2]*guest{{
		name: "node1", address: "10.77.0.11", proof: api.ProofUserdata,
	}, {name: "node2", address: "10.77.0.12", proof: api.ProofSourcePort}}
	_ = both(t, "coverage", guests, (*guest).testCoverage) &&
		t.Run("reboots without a last gasp", func(t *testing.T) { testReboots(t, guests) }) &&
		t.Run("a panic that systemd has archived", guests[0].testArchivedPanic) &&
		both(t, "living nodes", guests, (*guest).testSurvival) &&
		t.Run("an API outage", func(t *testing.T) { testOutage(t, guests) }) &&
		t.Run("a restart, which ends the distrust of node2's port", func(t *testing.T) {
			labDoes(t, "poweroff", "aggregator")
			labDoes(t, "boot", "aggregator")
			lab.AwaitMetric(t, metrics, "epitaph_leader", 1)
			lab.AwaitMetric(t, metrics, "epitaph_netconsole_nodes_armed", 2)
		}) &&
		both(t, "a panic and a return", guests, (*guest).testPanic) &&
		t.Run("the leader's own panic", func(t *testing.T) { testFailover(t, guests) })
}

func (g *guest) testCoverage(t *testing.T) {
	g.awaitProven(t)
	g.oldPort, g.oldSecret, _ = strings.Cut(strings.TrimSpace(lab.SSH(t, g.name,
		configFS+"cat local_port userdata/epitaph/value 2> /dev/null; sync")), "\n")
	lab.AwaitMetric(t, metrics, `epitaph_netconsole_nodes{coverage="proven"}`, 2)
}

// panicUnheard panics the guest with its netconsole off, as with kdump.
func (g *guest) panicUnheard(t *testing.T) {
	t.Helper()
	lab.SSH(t, g.name, "pkill -STOP epitaph-agent; "+configFS+"echo 0 > enabled")
	lab.Panic(t, g.name)
}

func (g *guest) demandPanicFromPstore(t *testing.T, boot string, pod *corev1.Pod) {
	t.Helper()
	if r := lab.AwaitDeath(t, g.name, boot, api.NodeKernelPanic, api.OutcomeAnnotated); r.Proof != api.ProofPstore || r.Cause != "sysrq" {
		t.Errorf("got %+v", r)
	}
	lab.AwaitRecord(t, pod, api.NodeKernelPanic, api.FaultNode, `^The kernel of node `+g.name+` panicked: "sysrq triggered crash"\.$`)
}

// node1 loses its power. node2 leaves its panic in pstore.
func testReboots(t *testing.T, guests [2]*guest) {
	t.Setenv("EPITAPH_LAB_REBOOT", "1") // for the later panics
	var pods [2]*corev1.Pod
	var boots [2]string
	for i, g := range guests {
		pods[i] = g.job(t, "rebooted")
		boots[i] = g.bootID(t)
	}
	lab.SSH(t, "node1", "sync")
	labDoes(t, "poweroff", "node1")
	lab.AwaitPod(t, pods[0].Name, lab.Retryable(corev1.ConditionTrue)) // two silent nodes would be too many
	guests[1].panicUnheard(t)
	lab.AwaitMetric(t, metrics, "epitaph_nodes_silent", 2)
	labDoes(t, "poweroff", "node2")
	var booting errgroup.Group
	for _, g := range guests {
		booting.Go(func() error { _, err := lab.Try(nil, lab.Repo+"/scripts/lab", "boot", g.name); return err })
	}
	lab.Check(t, booting.Wait())

	lab.AwaitDeath(t, "node1", boots[0], api.NodeRebooted, api.OutcomeAnnotated)
	lab.AwaitRecord(t, pods[0], api.NodeRebooted, api.FaultNode, `^Node node1 rebooted while this pod ran, and left no word of why\.$`)
	demandFreeRetry(t, pods[0])
	guests[1].demandPanicFromPstore(t, boots[1], pods[1])
}

func (g *guest) testArchivedPanic(t *testing.T) {
	g.awaitProven(t)
	pod := g.job(t, "archived")
	boot := g.bootID(t)
	g.panicUnheard(t)
	g.demandPanicFromPstore(t, boot, pod)
	if left := lab.SSH(t, g.name, "ls /sys/fs/pstore"); left != "" {
		t.Errorf("systemd has left this in pstore: %s", left)
	}
}

// The guests reboot by themselves 10 s after these panics, which races with the deletion of their Nodes.
func (g *guest) testPanic(t *testing.T) {
	lab.Run(t, "kubectl", "label", "node", g.name, "team=ads")
	lab.AwaitSource(t, g.name, "uplink", "ok", "")
	g.awaitProven(t)
	pod := g.job(t, "panicked")
	boot := g.bootID(t)
	g.oops(t, "sysctl -qw kernel.panic_on_oops=1; sync")
	r := lab.AwaitDeath(t, g.name, boot, api.NodeKernelPanic, api.OutcomeDeleted)
	if r.Proof != g.proof || r.Message != "Fatal exception" || r.Cause != "oops" || r.Function != "dummy_init_module" || r.Module == "" {
		t.Errorf("got %+v", r)
	}
	lab.AwaitRecord(t, pod, api.NodeKernelPanic, api.FaultNode, `panicked: "Fatal exception"\.$`)
	lab.AwaitEvent(t, g.name, "LabelsOrTaintsLost")
	lab.Restore(t, g.name, "restored the label team=ads")
	lab.AwaitJobPod(t, pod.Labels["job-name"], func(p *corev1.Pod) bool { return p.UID != pod.UID && p.Status.Phase == corev1.PodRunning })
	if node := lab.Node(t, g.name); node.UID == r.NodeUID || node.Status.NodeInfo.BootID == boot || len(node.Spec.Taints) > 0 {
		t.Errorf("got %+v", node)
	}
}

func testFailover(t *testing.T, guests [2]*guest) {
	t.Setenv("EPITAPH_LAB_AGGREGATOR", "pods")
	labDoes(t, "deploy", "overlay")
	leader, standby := guests[0], guests[1]
	if lab.Metric(t, standby.address+":9471", "epitaph_leader") == 1 {
		leader, standby = standby, leader
	}
	lab.AwaitMetric(t, leader.address+":9471", "epitaph_leader", 1)
	lab.AwaitSource(t, leader.name, "netconsole", "ok", "to "+standby.address+":6666")
	lab.AwaitMetric(t, standby.address+":9471", "epitaph_netconsole_nodes_armed", 1)
	boot := leader.bootID(t)
	lab.SSH(t, leader.name, "sysctl -qw kernel.panic=0")
	lab.Panic(t, leader.name)
	lab.AwaitDeath(t, leader.name, boot, api.NodeKernelPanic, api.OutcomeDeleted)

	t.Log("the new leader takes the agents' events")
	lab.Create(t, lab.NewPod("afterwards", standby.name, "exit 137"))
	lab.AwaitVerdict(t, "afterwards", api.ApplicationError, "application", api.RetryableUnknown, "by itself with code 137")
}
