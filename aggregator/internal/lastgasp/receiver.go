package lastgasp

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"unsafe"

	"github.com/prometheus/client_golang/prometheus"

	"epitaph.dev/epitaph/internal/gaspframe"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// ErrForeignAddress refuses a target at another node's address.
var ErrForeignAddress = errors.New("the address belongs to another node")

// Receiver holds one sender for each Node. A datagram from any other address costs no memory.
type Receiver struct {
	cluster   cluster
	delivered func(node, token string)
	// No count tells right ports from wrong ones: a pod that can read the metrics could search for the port with it.
	accepted, malformed, unknown, unsigned prometheus.Counter

	mu        sync.Mutex
	byNode    map[string]*sender
	byAddress map[netip.Addr]*sender // as registered, which need not be an address that the Node lists
}

// NewReceiver counts datagrams in a vector with one label: "accepted", "malformed", "unknown_sender" or "bad_signature".
// It passes each test that carried its proof to delivered, which must not wait.
func NewReceiver(nodes Nodes, authority Authority, delivered func(node, token string), datagrams *prometheus.CounterVec) *Receiver {
	return &Receiver{
		cluster:   cluster{nodes, authority},
		delivered: delivered,
		accepted:  datagrams.WithLabelValues("accepted"),
		malformed: datagrams.WithLabelValues("malformed"),
		unknown:   datagrams.WithLabelValues("unknown_sender"),
		unsigned:  datagrams.WithLabelValues("bad_signature"),
		byNode:    map[string]*sender{},
		byAddress: map[netip.Addr]*sender{},
	}
}

// Boot says which boot a node is in. A new one ends the old one's secret.
func (s *Receiver) Boot(node, bootID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.byNode[node]; old == nil || old.bootID != bootID {
		s.forget(node)
		s.byNode[node] = newSender(&s.cluster, node, bootID)
		s.byNode[node].earlierBoot = s.cluster.reportedBoot(node)
	}
	s.byNode[node].bootConfirmed = true
}

// Register says how netconsole sends in a node's present boot.
func (s *Receiver) Register(node, bootID string, target *epitaphv1.NetconsoleTarget) error {
	address, err := netip.ParseAddr(target.GetSourceAddress())
	if err != nil {
		return errors.New("the source address is no IP address")
	}
	address = address.Unmap().WithZone("")
	if owners := s.cluster.NodesAt(address); len(owners) > 0 && !slices.Contains(owners, node) {
		return ErrForeignAddress
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	sender := s.byNode[node]
	if sender == nil || sender.bootID != bootID {
		return errors.New("the node is in another boot by now")
	}
	s.unlist(sender)
	sender.address = address
	sender.portIsSecret = !target.GetUserdata()
	sender.unarmed = false
	s.byAddress[address] = sender
	return nil
}

// Unarmed says that a node has no netconsole, so that nobody gets a guess at the port that it would have used.
func (s *Receiver) Unarmed(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sender := s.byNode[node]; sender != nil && !sender.address.IsValid() {
		sender.unarmed = true
	}
}

// KeepLog takes the log of a panic that a standby has heard.
func (s *Receiver) KeepLog(p Panic, log string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cluster.Node(p.Node) == nil {
		return
	}
	if sender := s.senderOf(p.Node); sender.mayBeIn(p.BootID) {
		sender.confirmBoot(p.BootID)
		sender.relayed = CleanLog(log)
	}
}

// Forget drops a deleted Node's sender.
func (s *Receiver) Forget(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(node)
}

func (s *Receiver) forget(node string) {
	if old := s.byNode[node]; old != nil {
		s.unlist(old)
		delete(s.byNode, node)
	}
}

func (s *Receiver) unlist(old *sender) {
	if s.byAddress[old.address] == old {
		delete(s.byAddress, old.address)
	}
}

// Armed counts the nodes that have registered a target.
func (s *Receiver) Armed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.byAddress)
}

// Log returns what a panic's boot has logged, without secrets. Lines that anyone could have sent never go into the
// log of a proven panic.
func (s *Receiver) Log(p Panic) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	sender := s.byNode[p.Node]
	switch {
	case sender == nil || sender.bootID != "" && sender.bootID != p.BootID:
		return ""
	case p.Weight() > 0:
		return sender.provenLog()
	default:
		return string(sender.unproven.kept())
	}
}

// Receive takes one datagram, and returns the panic that it completes, if any.
func (s *Receiver) Receive(packet []byte, from netip.AddrPort) (Panic, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if gaspframe.Is(packet) {
		found, _ := s.receiveFrame(packet)
		return found, found.Proven()
	}
	sender := s.senderAt(from.Addr().Unmap().WithZone(""))
	if sender == nil {
		s.unknown.Inc()
		return Panic{}, false
	}
	// A copy of each datagram would keep the garbage collector walking the whole cache. Whatever outlives this call is cloned.
	d, err := parse(unsafe.String(unsafe.SliceData(packet), len(packet))) //nolint:gosec // see above
	if err != nil {
		s.malformed.Inc()
		return Panic{}, false
	}
	s.accepted.Inc()
	found, ok := sender.receive(d, from.Port(), len(s.byNode))
	if token := sender.pendingTest; token != "" {
		sender.pendingTest = ""
		s.delivered(sender.node, token)
	}
	return found, ok
}

func (s *Receiver) senderAt(address netip.Addr) *sender {
	if registered := s.byAddress[address]; registered != nil {
		return registered
	}
	owners := s.cluster.NodesAt(address)
	if len(owners) != 1 {
		return nil
	}
	return s.senderOf(owners[0])
}

// senderOf takes the Node's word for its boot until something better has named one.
func (s *Receiver) senderOf(node string) *sender {
	if known := s.byNode[node]; known == nil || !known.bootConfirmed && known.bootID != s.cluster.reportedBoot(node) {
		s.byNode[node] = newSender(&s.cluster, node, s.cluster.reportedBoot(node))
	}
	return s.byNode[node]
}
