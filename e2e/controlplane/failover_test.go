//go:build lab

package controlplane

import (
	"syscall"
	"testing"

	"epitaph.dev/epitaph/e2e/lab"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// standbyIP is another address of the host's.
const standbyIP = "10.77.0.2"

// startPair starts a leader and a standby, and returns what kills the leader.
func startPair(t *testing.T, flags ...string) (kill func()) {
	t.Helper()
	lab.Run(t, "ip", "address", "replace", standbyIP+"/32", "dev", "br0")
	at := func(ip string) []string {
		return append([]string{"--grpc-address=" + ip + ":9470", "--netconsole-address=" + ip + ":6666"}, flags...)
	}
	stop := startAggregator(t, at(lab.HostIP)...)
	leader := current
	startReplica(t, standbyIP+":9481", at(standbyIP)...)
	current = leader
	return func() { stop(syscall.SIGKILL) }
}

// onStandby is the same node, as it talks to the standby.
func (n *node) onStandby() *node {
	same := *n
	same.aggregator = standbyIP
	return &same
}

func TestTheStandbyHandlesThePanicOfTheLeadersNode(t *testing.T) {
	kill := startPair(t)
	watcher := lab.Watch(t, standbyIP, lab.WatcherToken(t, "through-the-standby", ""), "")
	heardByBoth := newNode(t)
	own := newNode(t).onStandby()
	alive := newNode(t).onStandby()
	heardByBoth.arm(t)
	for _, n := range []*node{heardByBoth.onStandby(), own, alive} {
		n.arm(t)
	}
	heardByBoth.panic(t)
	heardByBoth.onStandby().panic(t)
	demandDeleted(t, heardByBoth)
	watcher.Await(t, func(e *epitaphv1.Event) bool { return e.GetNode() == heardByBoth.name && e.GetNodeVerdict() != nil })

	pod := own.runPod(t, "work", kept)
	spared := alive.runPod(t, "work")
	own.arm(t)
	kill()
	own.panic(t)
	alive.panic(t)
	alive.keepRenewingLease(t)
	demandDeleted(t, own)
	demandFailed(t, pod)
	lab.AwaitOutcome(t, alive.name, "Cancelled")
	demandUnharmed(t, alive, spared)
	const deletions = `epitaph_panics_total{outcome="Deleted"}`
	lab.AwaitMetric(t, standbyIP+":9481", deletions, 1)
	if got := lab.Metric(t, standbyIP+":9481", deletions); got != 1 {
		t.Errorf("the standby finished %v deletions, want only that of the leader's node", got)
	}
}
