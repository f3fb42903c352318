package simulation

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/fakeapi"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// settled says what is still owed, once the faults have ended.
func (w *world) settled() error {
	var owed []error
	for _, e := range w.nodeRecords() {
		owed = append(owed, w.checkRecord(&e.Record))
	}
	for boot, d := range w.deaths {
		owed = append(owed, w.checkDeath(boot, d))
	}
	for uid, c := range w.crashes {
		owed = append(owed, w.checkCrash(uid, c))
	}
	for _, m := range w.machines {
		owed = append(owed, w.checkLiving(m))
	}
	return errors.Join(owed...)
}

func (w *world) checkRecord(r *api.NodeRecord) error {
	m := w.machine(r.NodeName)
	switch {
	case r.Outcome == api.OutcomePending:
		return fmt.Errorf("the record of %s is unfinished", r.BootID)
	case w.deaths[r.BootID] == nil && !m.lying && !w.removedByOthers[m.name]:
		return unless(r.ReasonCode == api.Unknown, "%s lives, and is recorded as %s", r.BootID, r.ReasonCode)
	case r.Outcome == api.OutcomeDeleted || r.Outcome == api.OutcomeTainted:
		for _, lost := range r.Pods {
			if records := w.podRecords(lost.UID); len(records) != 1 {
				return fmt.Errorf("%s died with %s, and has %d records", lost.Name, r.BootID, len(records))
			}
		}
	}
	return nil
}

func (w *world) recordsOf(boot string) []*api.NodeEpitaph {
	return slices.DeleteFunc(w.nodeRecords(), func(e *api.NodeEpitaph) bool { return e.Record.BootID != boot })
}

// checkDeath owes nothing for a last gasp that was lost with every aggregator that had heard it.
func (w *world) checkDeath(boot string, d *death) error {
	m, records := d.machine, w.recordsOf(boot)
	remembered := slices.ContainsFunc(d.heardBy, (*process).serving)
	rebooted := m.previous.GetBootId() == boot && m.connected() && len(d.running) > 0
	switch {
	case len(records) > 1:
		return fmt.Errorf("%s has %d records", boot, len(records))
	case w.removedByOthers[m.name]:
		return nil
	case len(records) == 0:
		return unless(!remembered && !rebooted, "%s has no record", boot)
	}
	r := &records[0].Record
	switch {
	case remembered:
		if r.ReasonCode != api.NodeKernelPanic {
			return fmt.Errorf("the panic of %s was heard, and is recorded as %s", boot, r.ReasonCode)
		}
	case rebooted && r.ReasonCode == api.Unknown:
		return fmt.Errorf("%s has ended in a reboot, and is recorded as Unknown", boot)
	}
	if rebooted {
		return w.checkRebootedPods(d)
	}
	if m.boot != boot || r.ReasonCode != api.NodeKernelPanic || r.Inferred {
		return nil
	}
	return w.checkDealtWith(m, r)
}

// checkRebootedPods demands that the pods which the kubelet has failed after a reboot are put down to their node.
func (w *world) checkRebootedPods(d *death) error {
	for _, was := range d.running {
		pod := w.pod(was.Name)
		if pod == nil || pod.UID != was.UID || !wire.Finished(pod) {
			continue
		}
		if records := w.podRecords(pod.UID); len(records) != 1 || !withNode(records[0].Record.ReasonCode) {
			return fmt.Errorf("%s died with its node, and has the verdict %q", pod.Name, pod.Annotations[api.PodCodeAnnotation])
		}
	}
	return nil
}

func withNode(code api.ReasonCode) bool { return code.Info().Fault == api.FaultNode }

// noteSpending is called for each request as it is sent. A leader cannot know whether a failed write has arrived, so
// it counts that against the budget too.
func (w *world) noteSpending(r *fakeapi.Request) {
	var sent api.NodeEpitaph
	if r.Resource == "nodeepitaphs" && json.Unmarshal(r.Body, &sent) == nil && sent.Record.Acted != nil {
		w.budgetSpentOn[sent.Name] = true
	}
}

// checkDealtWith is for a machine that has had a proven panic, and has been silent since.
func (w *world) checkDealtWith(m *machine, r *api.NodeRecord) error {
	node := m.node()
	switch r.Outcome {
	case api.OutcomeDeleted, api.OutcomeTainted:
		outOfService := node != nil && slices.ContainsFunc(node.Spec.Taints,
			func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
		if r.Outcome == api.OutcomeDeleted && node != nil || r.Outcome == api.OutcomeTainted && !outOfService {
			return fmt.Errorf("%s is recorded as %s, and its Node is not", m.name, r.Outcome)
		}
		for _, lost := range r.Pods {
			if pod := w.pod(lost.Name); pod != nil && pod.UID == lost.UID && !wire.Finished(pod) {
				return fmt.Errorf("%s is left on %s", lost.Name, m.name)
			}
		}
		return nil
	case api.OutcomeAnnotated:
		excused := w.everPaused || len(w.budgetSpentOn) >= w.options.Budget.Max || node != nil && api.LeftAlone(node.Labels)
		return unless(excused, "%s is dead, and only annotated: %s", m.name, r.OutcomeReason)
	default:
		return fmt.Errorf("%s is dead, and recorded as %s: %s", m.name, r.Outcome, r.OutcomeReason)
	}
}

// connected reports whether an agent runs that the aggregators will take.
func (m *machine) connected() bool {
	return m.spool != nil && m.reachesAggregators() && m.node() != nil
}

func (w *world) checkCrash(uid types.UID, c *crash) error {
	records, pod := w.podRecords(uid), w.pod(c.name)
	reported := pod != nil && wire.Finished(pod)
	switch {
	case len(records) == 0:
		return unless(!reported && (!c.tombstone || !c.machine.connected()), "%s has crashed, and has no record", c.name)
	case len(records) > 1:
		return fmt.Errorf("%s has %d records", c.name, len(records))
	case reported && !podstate.Judged(pod) && podstate.Condition(pod, api.VerdictCondition).Reason != string(api.NodeKernelPanic):
		return fmt.Errorf("%s has crashed, and has no annotations", c.name)
	}
	code := records[0].Record.ReasonCode
	diedWithNode := withNode(code)
	if diedWithNode && c.machine.boots == 1 && c.machine.alive() && !c.machine.lying {
		return fmt.Errorf("%s is recorded as %s, on a node that never died", c.name, code)
	}
	evidenceKept := c.seen && c.machine.connected() && (reported || c.tombstone)
	guessed := code == api.Unknown || records[0].Namespace == hostile // by the API alone, which has its forged Events
	return unless(code == api.Crashed || diedWithNode || guessed && !evidenceKept,
		"%s has crashed, and is recorded as %s", c.name, code)
}

// checkLiving demands that a living machine is left as it was, and that its spool is empty.
func (w *world) checkLiving(m *machine) error {
	if !m.connected() || m.lying {
		return nil
	}
	if slices.ContainsFunc(m.node().Spec.Taints, api.IsOurs) {
		return fmt.Errorf("%s lives, and is tainted", m.name)
	}
	for _, pod := range m.pods() {
		if !m.runsPod(pod) || pod.Namespace == hostile { // it may claim what it likes of its own pods
			continue
		}
		if code := pod.Annotations[api.PodCodeAnnotation]; code != "" {
			return fmt.Errorf("%s runs, and has the verdict %s", pod.Name, code)
		}
		if podstate.Condition(pod, api.RetryableCondition).Type != "" {
			return fmt.Errorf("%s runs, and keeps its condition", pod.Name)
		}
	}
	held, lost := m.spool.Counts()
	return unless(held == 0 && lost == 0, "the spool of %s holds %d events, and has lost %d", m.name, held, lost)
}
