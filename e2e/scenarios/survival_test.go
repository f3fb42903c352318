//go:build lab

package scenarios

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
)

// oops makes a real one, a moment after a script. The module has a new name each time, since the last one is stuck loading.
func (g *guest) oops(t *testing.T, before string) {
	t.Helper()
	g.oopses++
	name := fmt.Sprint("oops", g.oopses)
	lab.FaultyModule(t, g.name, name, "init_module")
	lab.Soon(t, g.name, before+"; busybox insmod /"+name+".ko.gz")
}

// forge sends panic lines from the guest's address: a guess, the basic format, a perfect one from its first boot, and frames.
func (g *guest) forge(t *testing.T) {
	t.Helper()
	const line = "Kernel panic - not syncing: forged\n"
	port, err := strconv.Atoi(g.oldPort)
	lab.Check(t, err)
	g.forgeFrames(t)
	lab.Netconsole(t, g.address, port, lab.HostIP, "0,900,9000000,-;"+line+" epitaph="+g.oldSecret+"\n")
	lab.Netconsole(t, g.address, 6665, lab.HostIP, "0,901,9000000,-;"+line)
	lab.Netconsole(t, g.address, 6665, lab.HostIP, "[    9.000000] "+line)
}

// witness is a Node and a pod on it that must come through unchanged.
type witness struct {
	*guest
	node *corev1.Node
	pod  *corev1.Pod
}

func (g *guest) witness(t *testing.T, name string) witness {
	t.Helper()
	g.boot = g.bootID(t)
	return witness{g, lab.Node(t, g.name), g.job(t, name)}
}

// demandAlive waits until the node is heard again, and whatever was said of it has been taken back.
func (w witness) demandAlive(t *testing.T) {
	t.Helper()
	lab.AwaitSource(t, w.name, "uplink", "ok", "")
	lab.AwaitNode(t, w.name, func(node *corev1.Node) bool {
		if node == nil || node.UID != w.node.UID || slices.ContainsFunc(node.Spec.Taints, api.IsOurs) {
			t.Fatalf("the living Node is now %+v", node)
		}
		return node.Annotations[api.NodeReasonAnnotation] == ""
	})
	if pod := lab.AwaitPod(t, w.pod.Name, lab.Retryable("")); pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil || pod.Annotations[api.PodReasonAnnotation] != "" {
		t.Fatalf("the living pod is now %+v", pod)
	}
}

func (w witness) awaitRecord(t *testing.T, code api.ReasonCode, outcome api.Outcome) api.NodeRecord {
	t.Helper()
	return lab.AwaitDeath(t, w.name, w.node.Status.NodeInfo.BootID, code, outcome)
}

func (g *guest) testSurvival(t *testing.T) {
	g.awaitProven(t)
	w := g.witness(t, "witness")

	t.Log("an oops, and a panic line from a process")
	lab.SSH(t, g.name, "echo '<0>Kernel panic - not syncing: from a process' > /dev/kmsg")
	g.oops(t, "sysctl -qw kernel.panic_on_oops=0")
	lab.AwaitEvent(t, g.name, "KernelReport")
	w.demandAlive(t)

	// netconsole bypasses the guest's firewall, so the oops is the last that is heard. SSH stays open.
	t.Log("a partition with a real oops in it, and forged lines")
	const rules = "iptables -%[1]s INPUT -i eth0 -p tcp ! --dport 22 -j DROP; iptables -%[1]s OUTPUT -o eth0 -p tcp ! --sport 22 -j DROP"
	g.oops(t, fmt.Sprintf(rules, "A"))
	if g.noNetconsole { // nothing is heard of the oops
		lab.Eventually(t, func() error {
			g.forge(t)
			return lab.Unless(len(lab.Records(t, g.name)) > 0, "the partition has not begun")
		})
		w.awaitRecord(t, api.Unknown, api.OutcomeAnnotated)
	} else if r := w.awaitRecord(t, api.NodeKernelPanic, api.OutcomeAnnotated); !r.Inferred {
		t.Errorf("got %+v", r)
	}
	g.forge(t)
	lab.SSH(t, g.name, fmt.Sprintf(rules, "D"))
	w.awaitRecord(t, api.Unknown, api.OutcomeCancelled)
	w.demandAlive(t)

	t.Log("forged lines and a restart of the agent")
	g.forge(t)
	lab.SSH(t, g.name, "pkill -KILL epitaph-agent")
	g.forge(t)
	w.demandAlive(t)
	if g.proof == api.ProofSourcePort { // the forgeries have ended the trust in it
		lab.AwaitMetric(t, g.address+":9472", `epitaph_agent_netconsole_coverage{coverage="unproven"}`, 1)
	} else {
		g.awaitProven(t)
	}

	t.Log("a frozen guest, alone and then with forged lines")
	labDoes(t, "freeze", g.name)
	lab.AwaitMetric(t, metrics, "epitaph_nodes_silent", 1)
	g.forge(t)
	w.awaitRecord(t, api.Unknown, api.OutcomeAnnotated)
	labDoes(t, "thaw", g.name)
	w.awaitRecord(t, api.Unknown, api.OutcomeCancelled)
	w.demandAlive(t)
}

// The outage lasts until the aggregator has given up its Lease. node2 is frozen too.
func testOutage(t *testing.T, guests [2]*guest) {
	witnesses := []witness{guests[0].witness(t, "outage"), guests[1].witness(t, "outage")}
	leasesLost := func() int {
		return strings.Count(lab.Run(t, lab.Repo+"/scripts/lab", "logs", "aggregator"), "lost the leader's Lease")
	}
	before := leasesLost()
	labDoes(t, "freeze", "node2")
	labDoes(t, "freeze", "apiserver")
	for _, g := range guests {
		g.forge(t)
	}
	lab.Eventually(t, func() error {
		return lab.Unless(leasesLost() > before, "%s still leads", metrics)
	})
	labDoes(t, "thaw", "apiserver")
	labDoes(t, "boot", "aggregator")
	lab.AwaitMetric(t, metrics, "epitaph_leader", 1)
	guests[1].forge(t)
	witnesses[1].awaitRecord(t, api.Unknown, api.OutcomeAnnotated)
	labDoes(t, "thaw", "node2")
	for _, w := range witnesses {
		w.demandAlive(t)
	}
}
