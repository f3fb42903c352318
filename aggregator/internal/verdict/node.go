package verdict

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// NodeDeath is the verdict for a pod whose node died. With restart, the pod may yet live on.
func NodeDeath(pod *corev1.Pod, r *api.NodeRecord, lost api.LostPod, restart bool) Verdict {
	var v Verdict
	switch {
	case r.ReasonCode == api.NodeLost:
		v = nodeLost(r.NodeName, r.RemovedBy)
		if sentence := ReclaimSentence(r.NodeName, r.NodeTaints); sentence != "" {
			v.add("%s", sentence)
			v.setFault(api.FaultNode)
		}
	case r.ReasonCode == api.NodeRebooted:
		v = newVerdict(api.NodeRebooted, "unknown", "Node %s rebooted while this pod ran, and left no word of why.", r.NodeName)
	case r.Inferred:
		v = newVerdict(api.NodeKernelPanic, "kernel",
			`The kernel of node %s reported "%s" and fell silent, so a panic is inferred.`, r.NodeName, r.Message)
	default:
		v = newVerdict(api.NodeKernelPanic, "kernel", `The kernel of node %s panicked: "%s".`, r.NodeName, r.Message)
		v.basis = []string{basisPanic}
	}
	if i := slices.IndexFunc(r.Suspects, func(s api.Suspect) bool { return s.Workload == lost.Workload() }); i >= 0 {
		s := r.Suspects[i]
		v.add(`%s "%s" is a suspect: it was running on %d nodes that died this way, which chance does not explain.`,
			s.Kind, s.Name, s.Deaths)
		v.setFault(api.FaultWorkload)
		if len(r.Suspects) > 1 {
			v.add("So was another workload.")
			v.Fault = api.FaultUnknown
		}
		v.suspect = true
	}
	if i := slices.IndexFunc(r.PossibleSuspects, func(s api.Suspect) bool { return s.Workload == lost.Workload() }); i >= 0 {
		s := r.PossibleSuspects[i]
		v.add(`%s "%s" was running on %d nodes that died this way. It can run on so few that the cause may be those nodes.`,
			s.Kind, s.Name, s.Deaths)
	}
	v.Time, v.subject, v.withNode = r.Time.Time, string(pod.UID), true
	if restart {
		v.Stage = Restarted
	}
	return v
}

// LatestDeath picks the latest certain or inferred death among the records that list a pod, and the pod's entry in it.
// It returns nil where there is none.
func LatestDeath(pod *corev1.Pod, records []*api.NodeEpitaph) (latest *api.NodeRecord, entry api.LostPod) {
	for _, e := range records {
		r := &e.Record
		if r.ReasonCode == api.Unknown || latest != nil && !r.Time.After(latest.Time.Time) {
			continue
		}
		latest = r
		entry = r.Pods[slices.IndexFunc(r.Pods, func(p api.LostPod) bool { return p.UID == pod.UID })]
	}
	return latest, entry
}

// CloudNodeController removes a Node whose machine no longer exists.
const CloudNodeController = "cloud-node-lifecycle-controller"

// nodeLost takes an empty name where it is not known who removed the Node.
func nodeLost(node, removedBy string) Verdict {
	v := newVerdict(api.NodeLost, "unknown", "Node %s was removed from the cluster while this pod ran on it.", node)
	if removedBy != "" {
		v = newVerdict(api.NodeLost, removedBy, "Node %s was removed from the cluster by %s while this pod ran on it.", node, removedBy)
	}
	if isPerson(removedBy) && removedBy != CloudNodeController {
		v.setFault(api.FaultOperator)
	}
	v.withNode = true
	return v
}

// diedWithNode goes by the container's ID, so that no clock can put a later run down to an earlier death.
func (r run) diedWithNode(e Evidence) bool {
	endUnseen := r.exit == nil && (r.ended == nil || r.statusLost())
	return e.Death != nil && endUnseen && r.id != "" && slices.Contains(e.Lost.Containers, short(r.id))
}

// byNodeDeath judges a pod that ends because its node died.
func byNodeDeath(pod *corev1.Pod, e Evidence, runs []run) (Verdict, bool) {
	if e.Death == nil || !e.DeletedAt.IsZero() && e.DeletedAt.Before(e.Death.Time.Time) ||
		slices.ContainsFunc(runs, func(r run) bool { return r.failsPod() && !r.diedWithNode(e) }) {
		return Verdict{}, false
	}
	ends := wire.Finished(pod) || e.Gone || pod.DeletionTimestamp != nil || e.Death.ReasonCode == api.NodeLost && e.Death.Returned == nil
	if !slices.ContainsFunc(runs, func(r run) bool { return r.diedWithNode(e) && (ends || r.failsPod()) }) {
		return Verdict{}, false
	}
	v := NodeDeath(pod, e.Death, e.Lost, false)
	v.Fenced = e.Death.Acted != nil && e.Death.Outcome != api.OutcomeCancelled && e.Death.Outcome != api.OutcomeAnnotated
	return v, true
}

// Unfinished tells which pods died, and which of their containers, where their status is that of the boot that died.
func Unfinished(pod *corev1.Pod) (ids []string, died bool) {
	for _, r := range lastRuns(pod, Evidence{}) {
		if r.status.State.Running != nil {
			ids = append(ids, short(r.id))
		}
	}
	return ids, !wire.Finished(pod)
}

// UnfinishedAt is Unfinished for a node that died at that time. It leaves out a pod that was made since.
func UnfinishedAt(died time.Time) func(*corev1.Pod) (ids []string, died bool) {
	return func(pod *corev1.Pod) ([]string, bool) {
		if pod.CreationTimestamp.After(died) && pod.Status.Phase == corev1.PodPending { // the phase holds whatever the clocks say
			return nil, false
		}
		return Unfinished(pod)
	}
}

// noticeWithin is how long before the given time a kubelet can have found a container lost in the same reboot.
const noticeWithin = 5 * time.Minute

// RanBefore is like Unfinished for a node that came up again at a time, by its own clock, and may have reported since.
func RanBefore(booted time.Time) func(*corev1.Pod) (ids []string, died bool) {
	return func(pod *corev1.Pod) (ids []string, died bool) {
		for _, r := range lastRuns(pod, Evidence{}) {
			if running := r.status.State.Running; running != nil && running.StartedAt.Time.Before(booted) && !wire.Finished(pod) {
				ids = append(ids, short(r.id))
				continue
			}
			if r.ended == nil {
				r = r.previous(Evidence{})
			}
			if !r.statusLost() || r.id == "" {
				continue
			}
			if r.ended.StartedAt.Time.Before(booted) && r.ended.FinishedAt.After(booted.Add(-noticeWithin)) {
				ids = append(ids, short(r.id))
			}
		}
		return ids, len(ids) > 0
	}
}

// AwaitsEndWithNode reports whether a pod that lives on has the verdict that it ends with its node.
func AwaitsEndWithNode(pod *corev1.Pod) bool {
	stored, _ := podstate.EndVerdict(pod)
	return !wire.Ending(pod) && slices.Contains(stored.Basis, basisDeath)
}
