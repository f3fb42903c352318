package lastgasp

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/gaspframe"
)

var root = certs.Root("the secret of the aggregators in these tests")

// freshSenders know of the Node "n" only what its status says.
func freshSenders(bootID, kernel string) (*Receiver, *corev1.NodeSystemInfo) {
	node := &corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: bootID, KernelVersion: kernel}}}
	datagrams := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "datagrams"}, []string{"result"})
	return NewReceiver(oneNode{node}, fixedRoot(root), func(string, string) {}, datagrams), &node.Status.NodeInfo
}

type oneNode struct{ node *corev1.Node }

func (o oneNode) NodesAt(at netip.Addr) []string { return map[netip.Addr][]string{address: {"n"}}[at] }
func (o oneNode) Node(name string) *corev1.Node  { return map[string]*corev1.Node{"n": o.node}[name] }

type fixedRoot certs.Root

func (f fixedRoot) Root() certs.Root { return certs.Root(f) }

func sealerOf(node, bootID string) *gaspframe.Sealer {
	return gaspframe.NewSealer(node, bootID, root.BootKeys(node, bootID).GetSigningKey())
}

func signedPanic(sealer *gaspframe.Sealer) string {
	return string(sealer.Append(nil, gaspframe.Panic, 0, 0, []byte("Fatal exception")))
}

func derivedLine(bootID string) string {
	return "0,5,9,-;" + gasp + " epitaph=" + root.BootKeys("n", bootID).GetSecret() + "\n"
}

func TestProofWithNoWordFromTheAgent(t *testing.T) {
	keys := root.BootKeys("n", "boot")
	derivedPort := uint16(keys.GetSourcePort())
	for name, c := range map[string]struct {
		kernel   string
		port     uint16
		datagram string
		want     api.Proof
	}{
		"signed":                          {"7.0.0", 1, signedPanic(sealerOf("n", "boot")), api.ProofSignature},
		"an earlier boot's signature":     {"7.0.0", 1, signedPanic(sealerOf("n", "old")), ""},
		"an earlier boot's key":           {"7.0.0", 1, signedPanic(gaspframe.NewSealer("n", "boot", root.BootKeys("n", "old").GetSigningKey())), ""},
		"another node's key":              {"7.0.0", 1, signedPanic(gaspframe.NewSealer("n", "boot", root.BootKeys("m", "boot").GetSigningKey())), ""},
		"netconsole's secret as the key":  {"7.0.0", 1, signedPanic(gaspframe.NewSealer("n", "boot", []byte(keys.GetSecret()))), ""},
		"a Node that does not exist":      {"7.0.0", 1, signedPanic(sealerOf("m", "boot")), ""},
		"a panic line in a signed test":   {"7.0.0", 1, string(sealerOf("n", "boot").Append(nil, gaspframe.Test, 0, 0, []byte(gasp))), ""},
		"a panic line in a signed log":    {"7.0.0", 1, string(sealerOf("n", "boot").AppendLog(nil, []byte("0,5,9,-;"+gasp))), ""},
		"userdata":                        {"6.12.0", 1, derivedLine("boot"), api.ProofUserdata},
		"an earlier boot's userdata":      {"6.12.0", 1, derivedLine("old"), api.ProofNone},
		"the port":                        {"6.8.0", derivedPort, "0,5,9,-;" + gasp, api.ProofSourcePort},
		"another port":                    {"6.8.0", derivedPort + 1, "0,5,9,-;" + gasp, api.ProofNone},
		"the port, where userdata exists": {"6.9.0", derivedPort, "0,5,9,-;" + gasp, api.ProofNone},
	} {
		if s, _ := freshSenders("boot", c.kernel); s.send(c.port, c.datagram) != c.want {
			t.Errorf("%s: want %q", name, c.want)
		}
	}
}

// signedInClear is a frame from an agent of 377a3b1, as an upgrade meets them.
func signedInClear(kind gaspframe.Kind, text string) string {
	body := string([]byte{byte(kind), 0, 1}) + "\x01n\x04boot" + text
	frame := binary.BigEndian.AppendUint16([]byte("\x00EG1"), uint16(6+len(body)+sha256.Size))
	frame = append(frame, body...)
	mac := hmac.New(sha256.New, root.BootKeys("n", "boot").GetSigningKey())
	mac.Write(frame)
	return string(mac.Sum(frame))
}

// It comes from the node's address and netconsole's port, where a line of text would prove a panic.
func TestAnOlderAgentsFrameIsNeitherAPanicNorATest(t *testing.T) {
	s, _ := freshSenders("boot", "6.1.0")
	s.delivered = func(_, token string) { t.Errorf("confirmed %q", token) }
	port := uint16(root.BootKeys("n", "boot").GetSourcePort())
	for _, frame := range []string{
		signedInClear(gaspframe.Test, "1 0 udp"),
		signedInClear(gaspframe.Panic, "Fatal exception"),
		signedInClear(gaspframe.Log, "\n"+gasp+"0,5,9,-;"+gasp),
	} {
		for _, from := range []uint16{port, port + 1} {
			if got := s.send(from, frame); got != "" {
				t.Errorf("%q: got %q", frame, got)
			}
		}
	}
	if got := s.send(port, "0,5,9,-;"+gasp); got != api.ProofSourcePort {
		t.Errorf("netconsole then gives %q", got)
	}
}

func TestAPresumedPortGetsOneGuessAtMost(t *testing.T) {
	derivedPort := uint16(root.BootKeys("n", "boot").GetSourcePort())
	for name, before := range map[string]func(*Receiver){
		"a wrong guess": func(s *Receiver) { s.send(derivedPort+1, "0,5,9,-;"+gasp) },
		"no netconsole": func(s *Receiver) { s.Boot("n", "boot"); s.Unarmed("n") },
		"userdata":      func(s *Receiver) { s.Boot("n", "boot"); register(t, s, secret) },
	} {
		s, _ := freshSenders("boot", "6.1.0")
		before(s)
		if got := s.send(derivedPort, "0,5,9,-;"+gasp); got != api.ProofNone {
			t.Errorf("after %s: got %q", name, got)
		}
	}
}

func TestWhichBootAProofMayComeFrom(t *testing.T) {
	for channel, proofOf := range map[api.Proof]func(string) string{
		api.ProofSignature: func(boot string) string { return signedPanic(sealerOf("n", boot)) }, api.ProofUserdata: derivedLine,
	} {
		s, status := freshSenders("first", "6.12.0")
		expect := func(step, boot string, want bool) {
			t.Helper()
			found, _ := s.Receive([]byte(proofOf(boot)), netip.AddrPortFrom(address, 1))
			if found.Proven() != want || want && (found.BootID != boot || found.Proof != channel) {
				t.Errorf("%s, %s: got %+v", channel, step, found)
			}
		}
		s.Boot("n", "second")
		expect("the Node is behind its agent", "first", false)
		expect("the agent's boot", "second", true)
		status.BootID = "third"
		expect("the agent has yet to call", "third", true)
		expect("the boot before that", "second", false)
	}
}

func TestAReplayReportsNothing(t *testing.T) {
	s, _ := freshSenders("boot", "7.0.0")
	frame := signedPanic(sealerOf("n", "boot"))
	if first, again := s.send(1, frame), s.send(1, frame); first != api.ProofSignature || again != "" {
		t.Errorf("got %q, and then %q", first, again)
	}
}

func TestASignedLogLosesOnlyTheLinesInALostFrame(t *testing.T) {
	var records strings.Builder
	for i := range 200 {
		fmt.Fprintf(&records, "6,%d,1000000,-;line %03d of the log\n", i, i)
	}
	records.WriteString("12,200,2000000,-;from a process \x1b\n6,201,2000000,-;netpoll: local port 40000\n0,202,2000000,-;" + gasp)
	frames := slices.Collect(slices.Chunk(sealerOf("n", "boot").AppendLog(nil, []byte(records.String())), gaspframe.MaxFrameBytes))
	for lost := range len(frames) + 1 {
		s, _ := freshSenders("boot", "7.0.0")
		for i, frame := range frames {
			if i != lost {
				s.send(1, string(frame))
			}
		}
		log := s.Log(Panic{Node: "n", BootID: "boot", Proof: api.ProofSignature})
		const end = "<12>[    2.000000] from a process \\x1b\n[    2.000000] netpoll: local port [redacted]\n[    2.000000] " + gasp
		lines := strings.Count(log, "\n")
		if whole := strings.Count(log, " of the log\n"); strings.HasSuffix(log, end) != (lost != 0) || whole != strings.Count(log, "] line ") || lines-whole != 3*min(lost, 1) ||
			lines < 160 || (lines == 203) != (lost == len(frames)) {
			t.Errorf("without frame %d: got\n%s", lost, log)
		}
	}
}

func TestFramesByTCP(t *testing.T) {
	s, _ := freshSenders("boot", "7.0.0")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	reports := make(chan Panic, 2)
	ended := make(chan error)
	go func() { ended <- s.ServeTCP(ctx, listener, func(p Panic) { reports <- p }) }()
	send := func(stream string) net.Conn {
		connection, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = connection.Close() })
		for piece := range slices.Chunk([]byte(stream), 7) {
			_, _ = connection.Write(piece) // the reader may have hung up
		}
		return connection
	}
	genuine := signedPanic(sealerOf("n", "boot"))
	for _, first := range []string{derivedLine("boot"), signedPanic(sealerOf("n", "old"))} {
		_, _ = io.Copy(io.Discard, send(first+genuine))
	}
	if len(reports) > 0 {
		t.Errorf("a connection went on after a bad frame: %+v", <-reports)
	}
	send(string(sealerOf("n", "boot").Append(nil, gaspframe.Test, 0, 0, nil)) + genuine)
	if got := <-reports; got.Proof != api.ProofSignature || got.Message != "Fatal exception" {
		t.Errorf("got %+v", got)
	}
	cancel()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func FuzzSignedLog(f *testing.F) {
	f.Add([]byte("0,1,2,-;"+gasp), []byte("6,1,2,-;a\n6,2"), uint8(3))
	f.Add([]byte("\n\n\x00\xff"), bytes.Repeat([]byte("1,"), 500), uint8(2))
	f.Fuzz(func(t *testing.T, last, first []byte, count uint8) {
		s, _ := freshSenders("boot", "7.0.0")
		sealer := sealerOf("n", "boot")
		s.send(1, string(sealer.Append(nil, gaspframe.Log, 0, int(count), last)))
		s.send(1, string(sealer.Append(nil, gaspframe.Log, int(count)-1, int(count), first)))
		if log := s.Log(Panic{Node: "n", BootID: "boot", Proof: api.ProofSignature}); log != CleanLog(log) {
			t.Errorf("got %q", log)
		}
	})
}
