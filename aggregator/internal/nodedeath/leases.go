package nodedeath

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"epitaph.dev/epitaph/aggregator/internal/kube"
)

const (
	// After downFor, a node is down and no longer silent: Kubernetes has evicted its pods.
	downFor = 15 * time.Minute
	// A rebooted kubelet can renew its Lease before it reports its new boot, but not for steadyFor.
	steadyFor = time.Minute
)

// nodeState is a Node, and what its Lease has shown.
type nodeState struct {
	*corev1.Node
	// renewTime is the Lease's own, by the node's clock.
	renewTime time.Time
	// These are by this process's clock: when renewTime last changed, when it did before that, and since when it has
	// been changing without a gap. steadySince is zero during a gap.
	lastRenewal, renewalBefore, steadySince time.Time
	// silent says that the node has missed a renewal and has no stream.
	silent bool
	// denied are the pods that a policy has kept from being marked in this silence.
	denied []types.UID
}

func (m *Monitor) observe(now time.Time) {
	before := m.nodes
	m.nodes = make(map[string]*nodeState, len(before))
	for _, node := range m.Cache.Nodes() {
		n := before[node.Name]
		if n == nil || n.UID != node.UID {
			n = &nodeState{}
		}
		n.Node = node
		m.nodes[node.Name] = n
		m.observeLease(n, now)
	}
}

func (m *Monitor) observeLease(n *nodeState, now time.Time) {
	lease := m.Cache.Lease(n.Name)
	if lease == nil || lease.Spec.RenewTime == nil {
		n.silent = false
		n.steadySince = time.Time{}
		return
	}
	if renewTime := lease.Spec.RenewTime.Time; !renewTime.Equal(n.renewTime) {
		n.noteRenewal(renewTime, now)
	}
	quiet := time.Since(n.lastRenewal)
	overdue := quiet > kube.RenewalTimeout(lease)
	n.silent = overdue && quiet < downFor && m.Agents.StreamingBoot(n.Name) == ""
	if overdue {
		n.steadySince = time.Time{}
	}
}

func (n *nodeState) noteRenewal(renewTime, now time.Time) {
	firstLook := n.renewTime.IsZero()
	n.renewTime = renewTime
	n.denied = nil
	if !n.steadySince.IsZero() { // otherwise the last may be only this process's first look, at a renewal of any age
		n.renewalBefore = n.lastRenewal
	}
	n.lastRenewal = now
	unreachable := kube.Condition(n.Node, corev1.NodeReady).Status == corev1.ConditionUnknown
	switch {
	case firstLook && unreachable && now.Sub(renewTime) > downFor: // it was down long before this process led
		n.lastRenewal = renewTime
	case !firstLook && n.steadySince.IsZero():
		n.steadySince = now
	}
}

// aliveIn reports whether a node is certainly still in that boot, and has renewed its Lease twice since the time. Once
// is not enough: a renewal from just before a death is seen just after it.
func (m *Monitor) aliveIn(node, boot string, since time.Time) bool {
	n := m.nodes[node]
	if n == nil || n.steadySince.IsZero() || !n.renewalBefore.After(since) || bootOf(n.Node) != boot {
		return false
	}
	return m.Agents.StreamingBoot(node) == boot || time.Since(n.steadySince) > steadyFor
}
