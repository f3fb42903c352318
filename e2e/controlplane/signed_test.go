//go:build lab

package controlplane

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/e2e/lab"
	"epitaph.dev/epitaph/internal/gaspframe"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const badSignatures = `epitaph_netconsole_datagrams_total{result="bad_signature"}`

func (n *node) sealer() *gaspframe.Sealer {
	return gaspframe.NewSealer(n.name, n.keyBoot, n.keys.GetSigningKey())
}

func (n *node) sign(kind gaspframe.Kind, text string) string {
	return string(n.sealer().Append(nil, kind, 0, 0, []byte(text)))
}

// lastGasp is what a sender sends: the panic, and then the log.
func (n *node) lastGasp() []string {
	log := []byte("0,77,1500000,-;" + panicLine + "\n4,78,1500000,-;Call Trace:\n")
	return []string{n.sign(gaspframe.Panic, "simulated"), string(n.sealer().AppendLog(nil, log))}
}

// eachChannel runs a subtest with a node that has netconsole, and with one that has eBPF.
func eachChannel(t *testing.T, name string, test func(*testing.T, *node, *corev1.Pod), changes ...func(*corev1.Node)) {
	parallel(t, name+" by netconsole", test, changes...)
	parallel(t, name+" by eBPF", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.ebpf = true
		test(t, n, pod)
	}, changes...)
}

func demandSignedDeletion(t *testing.T, n *node, pod *corev1.Pod) {
	t.Helper()
	if r := demandDeleted(t, n); r.Proof != api.ProofSignature || r.Message != "simulated" || !strings.HasSuffix(r.KernelLog, panicLine+"\n[    1.500000] Call Trace:\n") {
		t.Errorf("got %+v", r)
	}
	demandFailed(t, pod)
}

func TestASignedPanicAndSilenceDeleteTheNode(t *testing.T) {
	startAggregator(t)
	parallel(t, "by UDP, through NAT", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.ebpf = true
		n.arm(t)
		n.address = "10.82.200.1"
		n.panic(t)
		demandSignedDeletion(t, n, pod)
	})
	parallel(t, "by TCP", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.connect(t)
		connection, err := net.Dial("tcp", n.aggregator+":6666")
		lab.Check(t, err)
		defer connection.Close()
		_, err = connection.Write([]byte(strings.Join(n.lastGasp(), "")))
		lab.Check(t, err)
		demandSignedDeletion(t, n, pod)
	})
	parallel(t, "after the same panic by the source port, in one record", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.byPort = true
		n.setLeaseDuration(t, 3600) // so that only the short challenge can end in time
		n.arm(t).keepBeating(t)
		n.panic(t)
		n.ebpf = true
		n.panic(t)
		demandSignedDeletion(t, n, pod)
	})
	parallel(t, "while the kernel's other CPUs still answer", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.ebpf = true
		n.arm(t).lastAnswers.Store(1)
		n.panic(t)
		demandSignedDeletion(t, n, pod)
	})
}

// The nodes are silent, as in a freeze or a partition.
func TestAForgedFrameAndSilenceLeaveNoTrace(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	other := newNode(t)
	pod := n.runPod(t, "work")
	earlier := *n
	earlier.bootID = "boot-0"
	for _, each := range []*node{&earlier, n, other} {
		each.connect(t)
	}
	withKey := func(key []byte) string {
		return string(gaspframe.NewSealer(n.name, n.bootID, key).Append(nil, gaspframe.Panic, 0, 0, []byte("forged")))
	}
	overheard := []byte(n.sign(gaspframe.Test, "token"))
	overheard[gaspframe.PrefixBytes] = byte(gaspframe.Panic)
	forgeries := []string{
		withKey(nil), withKey([]byte(n.keys.GetSecret())), withKey(other.keys.GetSigningKey()), withKey(earlier.keys.GetSigningKey()),
		earlier.sign(gaspframe.Panic, "replayed"), string(overheard),
	}
	for _, frame := range forgeries {
		n.udp(t, 999, frame)
	}
	lab.AwaitMetric(t, metricsAddress, badSignatures, float64(len(forgeries)))
	ctx, connection := lab.Dial(t, n.aggregator, n.token)
	_, err := epitaphv1.NewPeerServiceClient(connection).Relay(ctx, &epitaphv1.RelayRequest{
		Node: n.name, BootId: n.bootID, Proof: string(api.ProofSignature),
	})
	if status.Code(err) != codes.Unauthenticated {
		t.Errorf("an agent relays a panic: %v", err)
	}

	// By the time that a later panic is dealt with, these would have been.
	other.ebpf = true
	other.panic(t)
	demandDeleted(t, other)
	if records := lab.Records(t, n.name); len(records) > 0 || len(demandUnharmed(t, n, pod).Annotations) > 0 {
		t.Errorf("got %+v", records)
	}
}

func TestAFreshAggregatorProvesAPanicWithNoWordFromTheNode(t *testing.T) {
	stop := startAggregator(t)
	signed := newNode(t)
	userdata := newNode(t)
	port := newNode(t, func(n *corev1.Node) { n.Status.NodeInfo.KernelVersion = "6.1.0-sim" })
	for _, n := range []*node{signed, userdata, port} {
		n.connect(t)
	}
	stop(syscall.SIGTERM)

	startReplica(t, metricsAddress)
	signed.ebpf = true
	signed.panic(t)
	userdata.panic(t)
	port.udp(t, int(port.keys.GetSourcePort()), "0,1,1,-;"+panicLine+"\n")
	for n, proof := range map[*node]api.Proof{signed: api.ProofSignature, userdata: api.ProofUserdata, port: api.ProofSourcePort} {
		if r := demandDeleted(t, n); r.Proof != proof || r.ReasonCode != api.NodeKernelPanic || !strings.Contains(r.KernelLog, panicLine) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestWhatOnlyTheStandbyHeardReachesTheLeader(t *testing.T) {
	startPair(t)
	eachChannel(t, "a dead node", func(t *testing.T, n *node, pod *corev1.Pod) {
		heard := n.onStandby()
		heard.arm(t)
		heard.panic(t)
		if r := demandDeleted(t, n); r.Message != "simulated" || !strings.Contains(r.KernelLog, panicLine) {
			t.Errorf("got %+v", r)
		}
		demandFailed(t, pod)
	})
	eachChannel(t, "a node that answers only the leader", func(t *testing.T, n *node, pod *corev1.Pod) {
		n.connect(t).answers.Store(true)
		heard := n.onStandby()
		heard.arm(t)
		heard.panic(t)
		lab.AwaitOutcome(t, n.name, api.OutcomeCancelled)
		demandUnharmed(t, n, pod)
	})
}

func TestAnInvalidDiskFigureOrReasonIsDroppedAlone(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	a := n.connect(t)
	a.send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Status{Status: &epitaphv1.Status{
		Pressures: []*epitaphv1.Pressure{{Resource: "inodes", Used: -1}},
	}}})
	a.send(t, &epitaphv1.ReportRequest{Kind: &epitaphv1.ReportRequest_Registration{Registration: &epitaphv1.Registration{Coverage: &epitaphv1.Coverage{
		Channels: []*epitaphv1.Channel{{Name: "ebpf", Reason: "one-cpu"}, {Name: "ebpf", Reason: "made up"}},
	}}}})
	a.sync(t)
	if got := fmt.Sprint(lab.Metrics(t, metricsAddress, `epitaph_last_gasp_nodes{channel="ebpf"`)); got !=
		`map[epitaph_last_gasp_nodes{channel="ebpf",reason="none",state="proven"}:0 epitaph_last_gasp_nodes{channel="ebpf",reason="one-cpu",state="unsupported"}:1]` {
		t.Errorf("got %s", got)
	}
	n.panic(t)
	if r := demandDeleted(t, n); r.Proof != api.ProofUserdata || lab.Metric(t, metricsAddress, dropped("malformed")) != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestANewAuthorityBringsNewKeys(t *testing.T) {
	startAggregator(t)
	n := newNode(t)
	n.ebpf = true
	a := n.arm(t)
	lab.Run(t, "kubectl", "-n", lab.Namespace, "delete", "secret", "epitaph-ca")
	// The aggregator looks at the Secret once a minute.
	lab.EventuallyWithin(t, 2*time.Minute, func() error { return lab.Unless(a.newKeys.Load() != nil, "no keys have come") })
	n.panic(t)
	lab.AwaitMetric(t, metricsAddress, badSignatures, 1)
	if proto.Equal(n.keys, a.newKeys.Load()) {
		t.Error("the keys are the same")
	}
	n.keys = a.newKeys.Load()
	n.panic(t)
	demandDeleted(t, n)
}
