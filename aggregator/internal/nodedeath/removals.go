package nodedeath

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
)

// removalEventWithin is how long the Event of the cloud's node controller may take to follow its deletion.
const removalEventWithin = time.Second

func (m *Monitor) keepDeleter(node *corev1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.deleters[node.UID] = m.Callers.OfNode(node)
}

// takeDeleter returns who deleted a Node that is gone, or nothing.
func (m *Monitor) takeDeleter(node *corev1.Node) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	user, held := m.deleters[node.UID]
	delete(m.deleters, node.UID)
	if held {
		return user
	}
	return m.Callers.OfNode(node)
}

// remover prefers the cloud's node controller to the name of its account, since it also says that the machine is gone.
func (m *Monitor) remover(ctx context.Context, e ending) (string, error) {
	events, err := m.Client.NodeEvents(ctx, e.node.Name, "DeletingNode")
	if slices.ContainsFunc(events, func(event corev1.Event) bool { return event.InvolvedObject.UID == e.node.UID }) {
		return evidence.CloudNodeController, nil
	}
	return e.removedBy, err
}
