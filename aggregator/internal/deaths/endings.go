package deaths

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/aggregator/api/v1alpha1"
	"epitaph.dev/epitaph/aggregator/internal/kube"
	"epitaph.dev/epitaph/aggregator/internal/noderecords"
	"epitaph.dev/epitaph/aggregator/internal/verdict"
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

func (m *Monitor) note(e ending) {
	if e.booted.IsZero() && e.removed.IsZero() {
		e.booted = time.Now()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ended == nil {
		m.ended = map[string]*ending{}
	}
	if name := noderecords.Name(e.node.Name, e.bootID); e.bootID != "" && len(m.ended) < maxEndings && (m.ended[name] == nil || m.ended[name].saved.text == "") {
		m.ended[name] = &e
	}
}

func (m *Monitor) recordEndings(ctx context.Context) (failures error) {
	m.mu.Lock()
	due := maps.Clone(m.ended)
	m.mu.Unlock()
	for name, e := range due {
		if err := m.recordEnding(ctx, name, *e); err != nil {
			failures = cmp.Or(failures, settled(err))
			continue
		}
		m.mu.Lock()
		if m.ended[name] == e {
			delete(m.ended, name)
		}
		m.mu.Unlock()
	}
	return failures
}

func (m *Monitor) recordEnding(ctx context.Context, name string, e ending) error {
	stored, err := m.Writer.Record(ctx, name)
	if err != nil || stored != nil && stored.Record.Outcome == api.OutcomePending {
		return err
	}
	at := e.booted
	died := verdict.RanBefore(e.booted)
	if at.IsZero() {
		at, died = e.removed, verdict.Unfinished
	}
	record := noderecords.Open(stored, e.node, e.bootID, at)
	r := &record.Record
	if len(r.Pods) == 0 {
		m.Registrar.SetPods(r, m.Cache.PodsOn(r.NodeName), died)
	}
	news := explain(r, e)
	if !news && (stored == nil || len(r.Pods) == len(stored.Record.Pods)) {
		return nil
	}
	m.Registrar.Accuse(r)
	record, err = m.Writer.StoreRecord(ctx, record)
	if err == nil && news {
		m.Registrar.Announce(record)
	}
	return err
}

// explain gives the record its reason, and returns false where it has a better one or the ending is no death.
func explain(r *api.NodeRecord, e ending) bool {
	message, panicked := e.saved.panicMessage()
	unexplained := r.ReasonCode == "" || r.ReasonCode == api.Unknown
	workload := slices.ContainsFunc(r.Pods, func(p api.LostPod) bool { return len(p.Containers) > 0 && p.Movable() })
	switch {
	case panicked && (r.ReasonCode != api.NodeKernelPanic || r.Inferred):
		r.ReasonCode = api.NodeKernelPanic
		r.Reason = `The kernel panicked: "` + message + `".`
		r.Message = message
		r.Proof = e.saved.proof
		r.Inferred = false
		noderecords.SetLog(r, e.saved.text)
	case !unexplained || !workload && (!e.removed.IsZero() || planned(e)):
		return false
	case !e.removed.IsZero():
		r.ReasonCode = api.NodeLost
		r.Reason = "Something else removed the Node while pods ran on it."
		r.Signature = ""
	case r.Message != "":
		r.ReasonCode = api.NodeRebooted
		r.Signature = noderecords.Unexplained
		r.Reason = `The node rebooted, after a panic line that anything on it could have sent: "` + r.Message + `".`
	default:
		r.ReasonCode = api.NodeRebooted
		r.Reason = "The node rebooted, and left no word of why."
		r.Signature = noderecords.Unexplained
	}
	r.Outcome = api.OutcomeAnnotated
	r.OutcomeReason = "Without a last gasp, nothing is deleted."
	return true
}

// planned holds for a node that was drained or shut down, and for a Node that is newer than the reboot.
func planned(e ending) bool {
	return e.node.Spec.Unschedulable || strings.Contains(kube.Condition(e.node, corev1.NodeReady).Message, "shutting down") || e.node.CreationTimestamp.After(e.booted)
}
