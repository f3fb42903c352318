package nodedeath

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	api "epitaph.dev/epitaph/api/v1alpha1"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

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
	workers = 4
	// busyInterval is how often a node is looked at while something about it is unsettled.
	busyInterval     = time.Second
	reconcileTimeout = time.Minute
)

// PodIndexes are those that a Monitor needs.
var PodIndexes = []kube.PodIndex{silentPods, lostPods, awaitingPods}

// MonitorConfig is what a Monitor works with.
type MonitorConfig struct {
	Cache       *kube.Cache
	Client      *apiclient.Client
	Announcer   *announce.Announcer
	Retries     *retries.Ledger
	Callers     *callers.Notes
	Agents      *agents.Sessions
	SilentNodes prometheus.Gauge
}

// Monitor follows the nodes that die without a last gasp, and those that come back. It destroys nothing. A node that
// renews its Lease costs it a timer and a few words. Its queue holds each node at most once.
type Monitor struct {
	MonitorConfig
	queue workqueue.TypedRateLimitingInterface[string]

	mu     sync.Mutex
	nodes  map[string]*nodeState
	silent sets.Set[string]
	// endings are the boots that have yet to be recorded, by the record's name.
	endings map[string]*ending
	// deleters has who deleted each Node that a finalizer still holds.
	deleters map[types.UID]string
}

// NewMonitor returns one that holds goroutines until Close is called.
func NewMonitor(config MonitorConfig) *Monitor {
	return &Monitor{
		MonitorConfig: config,
		queue:         workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](busyInterval/2, 4*busyInterval)),
		nodes:         map[string]*nodeState{}, silent: sets.New[string](), endings: map[string]*ending{}, deleters: map[types.UID]string{},
	}
}

// Close ends the queue.
func (m *Monitor) Close() { m.queue.ShutDown() }

// ReportBoot takes what an agent knows of the boot before its own. It never waits.
func (m *Monitor) ReportBoot(name string, previous *epitaphv1.PreviousBoot) {
	if node := m.Cache.Node(name); node != nil {
		m.addEnding(ending{node: node, bootID: previous.GetBootId(), booted: previous.GetEnded().AsTime(), saved: savedLogOf(previous)})
	}
}

// Run follows the nodes until the context ends.
func (m *Monitor) Run(ctx context.Context) error {
	m.Cache.OnPodChange(m.podChanged)
	err := errors.Join(
		m.Cache.OnNodeChange(m.nodeChanged),
		m.Cache.OnNode(m.queue.Add),
		m.Cache.OnLease(m.leaseChanged),
		m.Cache.OnNodeRecord(func(r *api.NodeRecord) { m.queue.Add(r.NodeName) }))
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for m.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	m.Close()
	running.Wait()
	return nil
}

func (m *Monitor) next(ctx context.Context) bool {
	name, shutDown := m.queue.Get()
	if shutDown || ctx.Err() != nil {
		return false
	}
	defer m.queue.Done(name)
	busy, err := m.reconcile(ctx, name)
	if err != nil {
		if apiclient.IgnoreStale(err) != nil && ctx.Err() == nil {
			slog.Warn("cannot follow a node just now", "node", name, "error", err)
		}
		m.queue.AddRateLimited(name)
		return true
	}
	m.queue.Forget(name)
	if busy {
		m.queue.AddAfter(name, busyInterval)
	}
	return true
}

// reconcile reports whether the node needs another look, even if nothing changes.
func (m *Monitor) reconcile(ctx context.Context, name string) (busy bool, err error) {
	ctx, done := watchdog.TurnWithTimeout(ctx, "nodes", reconcileTimeout)
	defer done()
	waiting, err := m.recordEndings(ctx, name)
	n := m.observe(name)
	if n == nil {
		return waiting, err
	}
	latest := m.Cache.LatestNodeRecord(name)
	err = errors.Join(err, m.markPods(ctx, n), m.unmarkPods(ctx, n), m.unannotateLostPods(ctx, n), m.handleReturn(ctx, n, latest))
	return waiting || n.overdue || m.isReturning(n, latest), err
}

// isReturning holds for a node that renews its Lease, and has something that is taken back once it has done so for long enough.
func (m *Monitor) isReturning(n *nodeState, latest *api.NodeEpitaph) bool {
	if n.steadySince.IsZero() {
		return false
	}
	inSameBoot := func(pod *corev1.Pod) bool { return silentBoot(pod, n) == bootOf(n.Node) }
	return slices.ContainsFunc(n.Spec.Taints, api.IsOurs) ||
		latest != nil && mayBeWithdrawn(&latest.Record) && latest.Record.BootID == bootOf(n.Node) ||
		slices.ContainsFunc(m.Cache.PodsInOn(silentPods, n.Name), inSameBoot)
}

// podChanged queues the node of a pod that has a mark to take back, or may need one.
func (m *Monitor) podChanged(change kube.PodChange) {
	node := change.Now.Spec.NodeName
	due := slices.ContainsFunc(PodIndexes, func(index kube.PodIndex) bool { return index.Match(change.Now) })
	m.update(node, func(n *nodeState) {
		n.nextMarking = time.Time{}
		due = due || n.silent
	})
	if due {
		m.queue.Add(node)
	}
}

// nodeChanged gets nil for a Node that is gone.
func (m *Monitor) nodeChanged(before, now *corev1.Node) {
	switch {
	case now == nil:
		m.queue.Add(before.Name)
		m.addEnding(ending{node: before, bootID: bootOf(before), removed: time.Now(), removedBy: m.takeDeleter(before)})
	case now.DeletionTimestamp != nil && before.DeletionTimestamp == nil:
		m.keepDeleter(now)
	case bootOf(now) != bootOf(before):
		booted := kube.Condition(now, corev1.NodeReady).LastHeartbeatTime.Time
		m.addEnding(ending{node: before, bootID: bootOf(before), booted: booted})
	}
}
