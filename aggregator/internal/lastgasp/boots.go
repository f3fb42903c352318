package lastgasp

import (
	"crypto/subtle"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// Cluster is what lets a proof be checked with no word from the node's agent.
type Cluster struct {
	NodesAt func(netip.Addr) []string
	// Node returns nil where there is none.
	Node func(name string) *corev1.Node
	Keys func(node, bootID string) *epitaphv1.BootKeys
}

// reportedBoot is the one in the Node's status.
func (c *Cluster) reportedBoot(name string) string {
	if node := c.Node(name); node != nil {
		return node.Status.NodeInfo.BootID
	}
	return ""
}

// presumedPort is the derived source port, for a Node whose kernel is too old for userdata. It is zero for any other.
func (c *Cluster) presumedPort(name, bootID string) uint16 {
	node := c.Node(name)
	if node == nil || bootID == "" {
		return 0
	}
	var major, minor int
	_, err := fmt.Sscanf(node.Status.NodeInfo.KernelVersion, "%d.%d", &major, &minor)
	hasUserdata := major > 6 || major == 6 && minor >= 9
	if err != nil || hasUserdata {
		return 0
	}
	return uint16(c.Keys(name, bootID).GetSourcePort())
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

// acceptSecret reports whether a secret from userdata is the registered one, or the one derived for the node's boot.
// A derived one confirms that boot.
func (s *sender) acceptSecret(secret string) bool {
	if secret == "" {
		return false
	}
	same := func(known string) bool { return subtle.ConstantTimeCompare([]byte(secret), []byte(known)) == 1 }
	if same(s.secret) {
		return true
	}
	for _, bootID := range slices.Compact([]string{s.bootID, s.cluster.reportedBoot(s.node)}) {
		if s.mayBeIn(bootID) && same(s.cluster.Keys(s.node, bootID).GetSecret()) {
			s.confirmBoot(bootID)
			s.secret = strings.Clone(secret)
			return true
		}
	}
	return false
}
