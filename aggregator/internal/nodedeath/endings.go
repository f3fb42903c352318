package nodedeath

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/gaspframe"
	"epitaph.dev/epitaph/internal/kernellog"
	epitaphv1 "epitaph.dev/epitaph/proto/epitaph/v1"
)

// maxEndings bounds the boots that wait to be recorded: two for each node of the largest cluster.
const maxEndings = 10_000

// ending is the end of a boot: either the node booted again at some time, or its Node was removed.
type ending struct {
	node            *corev1.Node
	bootID          string
	booted, removed time.Time
	removedBy       string
	saved           savedLog
}

// savedLog is the log of a dead kernel, as read after the reboot.
type savedLog struct {
	text  string
	proof api.Proof
}

// savedLogOf prefers pstore's, since that is written only where a panic line is.
func savedLogOf(previous *epitaphv1.PreviousBoot) savedLog {
	if previous.GetPstoreLog() == "" && previous.GetKdumpLog() != "" {
		return savedLog{previous.GetKdumpLog(), api.ProofKdump}
	}
	return savedLog{previous.GetPstoreLog(), api.ProofPstore}
}

// panicMessage reports whether the log shows the kernel's death. kdump takes an oops before any panic line.
func (l savedLog) panicMessage() (message string, died bool) {
	report := kernellog.Of(l.text)
	if !report.Panic && l.proof == api.ProofKdump && report.Cause.IsOops() {
		return gaspframe.OopsMessage, true
	}
	return report.Message, report.Panic
}

func (m *Monitor) addEnding(e ending) {
	if e.booted.IsZero() && e.removed.IsZero() {
		e.booted = time.Now()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	name := recordName(e.node.Name, e.bootID)
	hasLog := m.endings[name] != nil && m.endings[name].saved.text != ""
	if e.bootID != "" && len(m.endings) < maxEndings && !hasLog {
		m.endings[name] = &e
		m.queue.Add(e.node.Name)
	}
}

// recordEndings reports whether any of a node's has to wait.
func (m *Monitor) recordEndings(ctx context.Context, node string) (waiting bool, failure error) {
	due := map[string]*ending{}
	m.mu.Lock()
	for name, e := range m.endings {
		if e.node.Name == node {
			due[name] = e
		}
	}
	m.mu.Unlock()
	for name, e := range due {
		err := errPending
		if time.Since(e.removed) >= removalEventWithin {
			err = m.recordEnding(ctx, name, *e)
		}
		switch {
		case errors.Is(err, errPending):
			waiting = true
		case err != nil:
			failure = cmp.Or(failure, err)
		default:
			m.mu.Lock()
			if m.endings[name] == e {
				delete(m.endings, name)
			}
			m.mu.Unlock()
		}
	}
	return waiting, failure
}

// errPending keeps an ending until Panics has finished the boot's record, which may then still lack its pods.
var errPending = errors.New("the record is pending")

// wholePods is for setSuspects. Without the pods, it convicts nobody.
func (m *Monitor) wholePods(ctx context.Context, node string) func() []*corev1.Pod {
	return func() []*corev1.Pod {
		pods, err := m.Cache.ListPods(ctx, m.Client, node)
		if err != nil {
			slog.Warn("cannot tell where a dead node's workloads could run", "node", node, "error", err)
		}
		return pods
	}
}

func (m *Monitor) lossTest(e ending) lossTest {
	if e.removed.IsZero() {
		return evidence.RanBefore(e.booted)
	}
	// The machine may have registered again by now, and started pods that have nothing to do with the removal.
	if node := m.Cache.Node(e.node.Name); node != nil && bootOf(node) != e.bootID {
		return evidence.RanBefore(node.CreationTimestamp.Time)
	}
	return evidence.Unfinished
}

func (m *Monitor) recordEnding(ctx context.Context, name string, e ending) error {
	stored, err := m.Client.NodeRecord(ctx, name)
	if err != nil {
		return err
	}
	if stored != nil && stored.Record.Outcome == api.OutcomePending {
		return errPending
	}
	record := openRecord(stored, e.node, e.bootID, cmp.Or(e.booted, e.removed))
	r := &record.Record
	if len(r.Pods) == 0 {
		pods, err := m.Cache.ListPods(ctx, m.Client, e.node.Name)
		if err != nil {
			return err
		}
		setPods(r, m.Cache, pods, m.lossTest(e))
	}
	if !e.removed.IsZero() && stored == nil && movableWorkloads(r) > 0 {
		e.removedBy, err = m.remover(ctx, e)
		if err != nil {
			return err
		}
	}
	explained := explain(r, e)
	foundPods := stored != nil && len(r.Pods) != len(stored.Record.Pods)
	if !explained && !foundPods {
		return nil
	}
	setSuspects(r, m.Cache, m.wholePods(ctx, r.NodeName))
	record, err = m.Client.StoreNodeRecord(ctx, record)
	if err == nil && explained {
		m.Announcer.NodeVerdict(record)
	}
	return err
}

// explain gives the record its reason, and returns false where it has a better one or the ending is no death.
func explain(r *api.NodeRecord, e ending) bool {
	message, panicked := e.saved.panicMessage()
	hasReason := r.ReasonCode != "" && r.ReasonCode != api.Unknown
	removed := !e.removed.IsZero()
	hadWork := movableWorkloads(r) > 0
	switch {
	case panicked && (r.ReasonCode != api.NodeKernelPanic || r.Inferred):
		r.ReasonCode = api.NodeKernelPanic
		r.Message = message
		r.Proof = e.saved.proof
		r.Inferred = false
		setLog(r, e.saved.text)
	case hasReason, !hadWork && (removed || planned(e)):
		return false
	case removed:
		r.ReasonCode = api.NodeLost
		r.RemovedBy = e.removedBy
		r.Signature = ""
	default:
		r.ReasonCode = api.NodeRebooted
		r.Signature = unexplained
	}
	r.Reason = wording.Node(r)
	r.Outcome = api.OutcomeAnnotated
	r.OutcomeReason = "Without a last gasp, nothing is deleted."
	return true
}

// planned holds for a node that was drained or shut down, and for a Node that is newer than the reboot.
func planned(e ending) bool {
	shuttingDown := strings.Contains(kube.Condition(e.node, corev1.NodeReady).Message, "shutting down")
	return e.node.Spec.Unschedulable || shuttingDown || e.node.CreationTimestamp.After(e.booted)
}
