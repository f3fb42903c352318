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
	// gatherFor lets the nodes that fall silent together be counted, before any is acted on.
	gatherFor = 500 * time.Millisecond
)

// nodeState is a Node, and what its Lease has shown.
type nodeState struct {
	*corev1.Node
	// renewTime is the Lease's own, by the node's clock.
	renewTime time.Time
	// These are by this process's clock: when renewTime last changed, when it did before that, and since when it has
	// been changing without a gap. steadySince is zero during a gap.
	lastRenewal, renewalBefore, steadySince time.Time
	// overdue says that the node has lately missed a renewal, and silent that it has no stream either.
	overdue, silent bool
	// timer fires when a renewal is missed.
	timer *time.Timer
	// denied are the pods that a policy has kept from being marked in this silence, and nextMarking is when to look at the
	// pods again if none changes.
	denied      []types.UID
	nextMarking time.Time
}

// observe brings a node's state up to date with the cache, and returns a copy. It returns nil where there is no such Node.
func (m *Monitor) observe(name string) *nodeState {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := m.Cache.Node(name)
	n := m.nodes[name]
	if n != nil && (node == nil || node.UID != n.UID) {
		n.timer.Stop()
		delete(m.nodes, name)
		n = nil
	}
	if n == nil && node != nil {
		n = &nodeState{timer: time.AfterFunc(downFor, func() { m.missedRenewal(name) })}
		m.nodes[name] = n
	}
	m.silent.Delete(name)
	defer func() { m.SilentNodes.Set(float64(m.silent.Len())) }()
	if n == nil {
		return nil
	}
	n.Node = node
	m.observeLease(n, time.Now())
	if n.silent {
		m.silent.Insert(name)
	}
	return new(*n)
}

func (m *Monitor) missedRenewal(name string) {
	m.observe(name)
	m.queue.AddAfter(name, gatherFor)
}

// leaseChanged is called for each renewal of each node, so it queues only one that has just become steady.
func (m *Monitor) leaseChanged(name string) {
	if n := m.observe(name); n != nil && n.steadySince.Equal(n.lastRenewal) {
		m.queue.Add(name)
	}
}

func (m *Monitor) observeLease(n *nodeState, now time.Time) {
	lease := m.Cache.Lease(n.Name)
	if lease == nil || lease.Spec.RenewTime == nil {
		n.overdue, n.silent = false, false
		n.steadySince = time.Time{}
		return
	}
	timeout := kube.RenewalTimeout(lease)
	if now.Sub(n.lastRenewal) >= timeout {
		n.steadySince = time.Time{}
	}
	if renewTime := lease.Spec.RenewTime.Time; !renewTime.Equal(n.renewTime) {
		n.noteRenewal(renewTime, now)
		n.timer.Reset(timeout)
	}
	quiet := now.Sub(n.lastRenewal)
	n.overdue = quiet >= timeout && quiet < downFor
	n.silent = n.overdue && m.Agents.StreamingBoot(n.Name) == ""
}

func (n *nodeState) noteRenewal(renewTime, now time.Time) {
	firstLook := n.renewTime.IsZero()
	n.renewTime = renewTime
	n.denied = nil
	n.nextMarking = time.Time{}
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
func (m *Monitor) aliveIn(n *nodeState, boot string, since time.Time) bool {
	if n.steadySince.IsZero() || !n.renewalBefore.After(since) || bootOf(n.Node) != boot {
		return false
	}
	return m.Agents.StreamingBoot(n.Name) == boot || time.Since(n.steadySince) > steadyFor
}

// update changes the state itself, if the node still has one.
func (m *Monitor) update(name string, change func(*nodeState)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := m.nodes[name]; n != nil {
		change(n)
	}
}
