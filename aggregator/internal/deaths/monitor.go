// Package deaths follows the nodes that die without a last gasp, and those that come back. It destroys nothing.
package deaths

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

const (
	roundInterval = time.Second
	roundTimeout  = time.Minute
)

// Monitor looks at every node each second. It holds a few words for each.
type Monitor struct {
	Cache     *kube.Cache
	Client    kubernetes.Interface // for live reads
	Writer    *apiclient.Writer
	Registrar *noderecords.Registrar
	// Streaming returns the boot ID of a node whose agent's stream works, or nothing.
	Streaming func(node string) string
	Paused    func(context.Context) (bool, error)
	Silent    prometheus.Gauge

	mu sync.Mutex
	// ended are the boots that have yet to be recorded, by the record's name.
	ended map[string]*ending

	nodes map[string]*watched // these belong to Run
}

type watched struct {
	*corev1.Node
	// renewed is the Lease's own time. The rest is by this process's clock: when that last changed, and since when it
	// has been changing without a gap.
	renewed, heard, steady time.Time
	silent                 bool
}

// Report takes what an agent knows of the boot before its own. It never waits.
func (m *Monitor) Report(node string, previous *epitaphv1.PreviousBoot) {
	if current := m.Cache.Node(node); current != nil {
		m.note(ending{node: current, bootID: previous.GetBootId(), booted: previous.GetEnded().AsTime(), saved: savedLogOf(previous)})
	}
}

// Run follows the nodes until the context ends.
func (m *Monitor) Run(ctx context.Context) error {
	if err := m.Cache.OnNodeChange(m.nodeChanged); err != nil {
		return err
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		round, cancel := context.WithTimeout(ctx, roundTimeout)
		defer cancel()
		m.observe(time.Now())
		if err := errors.Join(m.recordEndings(round), m.markSilent(round), m.welcomeBack(round)); err != nil && ctx.Err() == nil {
			slog.Warn("cannot follow the nodes just now", "error", err)
		}
	}, roundInterval)
	return nil
}

// nodeChanged gets nil for a Node that is gone.
func (m *Monitor) nodeChanged(before, now *corev1.Node) {
	if now == nil {
		m.note(ending{node: before, bootID: bootID(before), removed: time.Now()})
	} else if bootID(now) != bootID(before) {
		m.note(ending{node: before, bootID: bootID(before), booted: kube.Condition(now, corev1.NodeReady).LastHeartbeatTime.Time})
	}
}

func (m *Monitor) observe(now time.Time) {
	before := m.nodes
	m.nodes = make(map[string]*watched, len(before))
	for _, node := range m.Cache.Nodes() {
		w := before[node.Name]
		if w == nil || w.UID != node.UID {
			w = &watched{heard: now}
		}
		w.Node, m.nodes[node.Name] = node, w
		m.listen(w, now)
	}
}

func bootID(node *corev1.Node) string { return node.Status.NodeInfo.BootID }

// settled hides the errors that only mean that the cache was behind. The next round sees to those.
func settled(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
