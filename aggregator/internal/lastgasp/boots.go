package lastgasp

import (
	"bytes"
	"crypto/subtle"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"epitaph.dev/epitaph/aggregator/internal/server/certs"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Nodes is the aggregator's cache of them.
type Nodes interface {
	NodesAt(netip.Addr) []string
	// Node returns nil where there is none.
	Node(name string) *corev1.Node
}

// Authority has the secret from which each boot's keys are derived. It can be replaced at any time.
type Authority interface {
	Root() certs.Root
}

// cluster is what lets a proof be checked with no word from the node's agent.
type cluster struct {
	Nodes
	Authority
}

// reportedBoot is the one in the Node's status.
func (c *cluster) reportedBoot(name string) string {
	if node := c.Node(name); node != nil {
		return node.Status.NodeInfo.BootID
	}
	return ""
}

// lacksUserdata holds for a Node whose kernel is known to be too old for it.
func (c *cluster) lacksUserdata(name string) bool {
	node := c.Node(name)
	if node == nil {
		return false
	}
	release, err := version.ParseGeneric(node.Status.NodeInfo.KernelVersion)
	return err == nil && release.LessThan(version.MajorMinor(6, 9))
}

// deriveKeys brings the sender's keys up to date with the authority. New keys have had no wrong guess.
func (s *sender) deriveKeys() {
	root := s.cluster.Root()
	if s.bootID == "" || bytes.Equal(root, s.root) {
		return
	}
	s.root = root
	s.keys = root.BootKeys(s.node, s.bootID)
	s.portGuessed = false
}

// port is the one that the kernel sends from, or zero where it sends nothing.
func (s *sender) port() uint16 {
	switch {
	case s.unarmed:
		return 0
	case s.portIsSecret:
		return uint16(s.keys.GetSourcePort())
	}
	return uint16(s.keys.GetUserdataPort())
}

// mayBeIn reports whether the node can be in a boot: the sender's, or a later one that so far only its kubelet has named.
func (s *sender) mayBeIn(bootID string) bool {
	return bootID != "" && (bootID == s.bootID || bootID != s.earlierBoot && bootID == s.cluster.reportedBoot(s.node))
}

// confirmBoot makes it the sender of a boot that has just proven itself.
func (s *sender) confirmBoot(bootID string) {
	if bootID != s.bootID {
		next := newSender(s.cluster, s.node, bootID)
		next.address, next.earlierBoot = s.address, s.bootID
		*s = *next
	}
	s.bootConfirmed = true
}

// acceptSecret reports whether a secret from userdata is that of the node's boot, and then confirms that boot.
func (s *sender) acceptSecret(secret string) bool {
	if secret == "" {
		return false
	}
	matches := func(keys *epitaphv1.BootKeys) bool {
		return subtle.ConstantTimeCompare([]byte(secret), []byte(keys.GetSecret())) == 1
	}
	bootID := s.bootID
	if !matches(s.keys) {
		bootID = s.cluster.reportedBoot(s.node)
		if bootID == s.bootID || !s.mayBeIn(bootID) || !matches(s.cluster.Root().BootKeys(s.node, bootID)) {
			return false
		}
	}
	s.confirmBoot(bootID)
	s.portIsSecret = false
	return true
}
