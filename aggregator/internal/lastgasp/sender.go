package lastgasp

import (
	"cmp"
	"net/netip"
	"regexp"
	"strings"

	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/kernellog"
	"epitaph.dev/epitaph/internal/kmsgrecord"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	provenLogBytes   = wire.MaxKernelLogBytes
	unprovenLogBytes = 8 << 10
	// Until their kernels report trouble, all nodes' proven logs share fleetLogBytes.
	fleetLogBytes = 40 << 20
	maxLineBytes  = 2048
	// MaxMessageBytes bounds the message of a Panic.
	MaxMessageBytes = 512
	maxTokenBytes   = 64
)

// Panic is a signed panic, a panic line from a node's address, or the heading of an oops.
type Panic struct {
	Node    string
	BootID  string // empty where neither its agent nor its kubelet has named one
	Proof   api.Proof
	Message string
	// Inferred says that it is an oops, which a kernel may survive.
	Inferred bool
}

// Proven reports whether it is a panic that carried its boot's signature or secret.
func (p Panic) Proven() bool { return p.Strong() || !p.Inferred && p.Proof == api.ProofSourcePort }

// Strong reports whether it is a panic with a proof that cannot be guessed.
func (p Panic) Strong() bool {
	return !p.Inferred && (p.Proof == api.ProofSignature || p.Proof == api.ProofUserdata)
}

// Weight puts an unproven line below an oops that carried the secret, and that below a proven panic.
func (p Panic) Weight() int {
	switch {
	case p.Proven():
		return 2
	case p.Inferred:
		return 1
	}
	return 0
}

// sender is one boot of one node. It holds at most about 210 KiB, and next to nothing while the node is quiet.
type sender struct {
	cluster      *cluster
	node, bootID string
	// earlierBoot is an earlier boot, which the Node may still show.
	earlierBoot string
	// bootConfirmed says that the node's agent, or a proof, has given the boot. Otherwise it is only the Node's.
	bootConfirmed bool
	address       netip.Addr // invalid until the agent has registered
	// keys are derived from root. They are nil while the boot is unknown.
	keys *epitaphv1.BootKeys
	root certs.Root
	// portIsSecret is for a kernel without userdata. Until the agent has registered, the kernel's version decides.
	portIsSecret bool
	// unarmed says that the node has no netconsole.
	unarmed bool
	// portGuessed is set once a panic line or an oops has come from the wrong port. A port has only 16 bits, so one guess is all
	// that anyone gets.
	portGuessed bool
	// dying is set once the kernel has begun an oops or a panic.
	dying bool
	// pendingTest is the token of a test line that has yet to be confirmed to the agent.
	pendingTest string

	// What comes from the kernel's port is kept apart, so that a flood from other ports cannot push it out.
	fragments, strayFragments fragments
	lines                     lines
	proven, unproven          tail
	signed                    signedGasp
	// relayed is the log that a standby has heard.
	relayed string
}

func newSender(cluster *cluster, node, bootID string) *sender {
	s := &sender{
		cluster: cluster, node: node, bootID: bootID, portIsSecret: cluster.lacksUserdata(node),
		proven: tail{limit: provenLogBytes}, unproven: tail{limit: unprovenLogBytes},
	}
	s.deriveKeys()
	return s
}

// receive logs a datagram, and returns the panic that it completes, if any.
func (s *sender) receive(d datagram, port uint16, senders int) (Panic, bool) {
	s.deriveKeys()
	if !d.extended {
		return s.receiveBasic(d.Body)
	}
	rightPort := s.port() != 0 && port == s.port()
	assembly := &s.strayFragments
	if rightPort {
		assembly = &s.fragments
	}
	body, whole := assembly.add(d)
	if !whole {
		return Panic{}, false
	}
	line, secret := splitRecord(body)

	proof, log := api.ProofNone, &s.unproven
	switch {
	case s.acceptSecret(secret):
		proof, log = api.ProofUserdata, &s.proven
	case s.portIsSecret && rightPort && !s.portGuessed:
		proof, log = api.ProofSourcePort, &s.proven
	}
	if token, isTest := strings.CutPrefix(line, wire.TestLine); isTest {
		if proof != api.ProofNone {
			s.pendingTest = strings.Clone(text.Clean(token, maxTokenBytes))
		}
		return Panic{}, false
	}
	byKernel := d.Priority.ByKernel()
	message, isPanic := panicMessage(line)
	isOops := byKernel && !isPanic && kernellog.BeginsOops(line)
	s.dying = s.dying || proof != api.ProofNone && (isOops || isPanic && byKernel)
	if s.dying {
		s.proven.setLimit(provenLogBytes)
	} else {
		s.proven.setLimit(min(max(fleetLogBytes/senders, unprovenLogBytes), provenLogBytes))
	}
	log.add(d.appendStamp(make([]byte, 0, 40)), s.redact(line, maxLineBytes))
	if !isOops && (!isPanic || d.Priority != 0) {
		return Panic{}, false
	}
	s.portGuessed = s.portGuessed || s.port() != 0 && !rightPort
	message = strings.Clone(s.redact(message, MaxMessageBytes))
	return Panic{s.node, s.bootID, proof, message, isOops}, !isOops || proof != api.ProofNone
}

func (s *sender) receiveBasic(body string) (found Panic, ok bool) {
	for _, line := range s.lines.add(body) {
		s.unproven.add(nil, s.redact(line, maxLineBytes))
		if !strings.Contains(line, kmsgrecord.PanicPrefix) {
			continue
		}
		if message, isPanic := panicMessage(basicPrefix.ReplaceAllString(line, "")); isPanic {
			found = Panic{s.node, s.bootID, api.ProofNone, s.redact(message, MaxMessageBytes), false}
			ok = true
		}
	}
	return found, ok
}

// provenLog prefers the signed one, which has the lines below the console's level too.
func (s *sender) provenLog() string {
	signed, complete := s.signedLog()
	if complete {
		return signed
	}
	logs := []string{string(s.proven.kept()), signed, s.relayed}
	for _, log := range logs {
		if strings.Contains(log, kmsgrecord.PanicPrefix) {
			return log
		}
	}
	return cmp.Or(signed, s.relayed, logs[0])
}

// The kernel logs a target's source port whenever the target is enabled.
var portLine = regexp.MustCompile(`local port \d+`)

// CleanLog is for a log that did not come from the kernel itself.
func CleanLog(log string) string {
	kept := tail{limit: provenLogBytes}
	for line := range strings.Lines(log) {
		kept.add(nil, new(sender).redact(strings.TrimSuffix(line, "\n"), maxLineBytes))
	}
	return string(kept.kept())
}

func (s *sender) redact(line string, limit int) string {
	if strings.Contains(line, "local port ") {
		line = portLine.ReplaceAllString(line, "local port [redacted]")
	}
	if secret := s.keys.GetSecret(); secret != "" {
		line = strings.ReplaceAll(line, secret, "[redacted]")
	}
	return text.Clean(line, limit)
}
