package nodedeath

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"epitaph.dev/epitaph/aggregator/internal/agents"
	"epitaph.dev/epitaph/aggregator/internal/announce"
	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/callers"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/retries"
	"epitaph.dev/epitaph/internal/watchdog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	roundInterval = time.Second
	roundTimeout  = time.Minute
)

// Monitor follows the nodes that die without a last gasp, and those that come back. It destroys nothing. It looks at
// every node each second, and holds a few words for each.
type Monitor struct {
	Cache       *kube.Cache
	Client      *apiclient.Client
	Announcer   *announce.Announcer
	Retries     *retries.Ledger
	Callers     *callers.Notes
	Agents      *agents.Sessions
	SilentNodes prometheus.Gauge

	mu sync.Mutex
	// endings are the boots that have yet to be recorded, by the record's name.
	endings map[string]*ending
	// deleters has who deleted each Node that a finalizer still holds.
	deleters map[types.UID]string

	nodes map[string]*nodeState // only Run uses this
}

// ReportBoot takes what an agent knows of the boot before its own. It never waits.
func (m *Monitor) ReportBoot(name string, previous *epitaphv1.PreviousBoot) {
	if node := m.Cache.Node(name); node != nil {
		m.addEnding(ending{node: node, bootID: previous.GetBootId(), booted: previous.GetEnded().AsTime(), saved: savedLogOf(previous)})
	}
}

// Run follows the nodes until the context ends.
func (m *Monitor) Run(ctx context.Context) error {
	if err := m.Cache.OnNodeChange(m.nodeChanged); err != nil {
		return err
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := m.round(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot follow the nodes just now", "error", err)
		}
	}, roundInterval)
	return nil
}

// round ignores the errors which only mean that the cache was behind. The next round sees to those.
func (m *Monitor) round(ctx context.Context) error {
	ctx, done := watchdog.TurnWithTimeout(ctx, "nodes", roundTimeout)
	defer done()
	m.observe(time.Now())
	return errors.Join(
		m.recordEndings(ctx),
		m.markSilentNodes(ctx),
		m.unmarkReturnedPods(ctx),
		m.unannotateLostPods(ctx),
		m.handleReturns(ctx))
}

// nodeChanged gets nil for a Node that is gone.
func (m *Monitor) nodeChanged(before, now *corev1.Node) {
	switch {
	case now == nil:
		m.addEnding(ending{node: before, bootID: bootOf(before), removed: time.Now(), removedBy: m.takeDeleter(before)})
	case now.DeletionTimestamp != nil && before.DeletionTimestamp == nil:
		m.keepDeleter(now)
	case bootOf(now) != bootOf(before):
		booted := kube.Condition(now, corev1.NodeReady).LastHeartbeatTime.Time
		m.addEnding(ending{node: before, bootID: bootOf(before), booted: booted})
	}
}
