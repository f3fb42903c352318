package evidence

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

// CloudNodeController removes a Node whose machine no longer exists.
const CloudNodeController = "cloud-node-lifecycle-controller"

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

// Unfinished tells which pods died, and which of their containers, where their status is that of the boot that died.
func Unfinished(pod *corev1.Pod) (ids []string, died bool) {
	for _, r := range Join(pod, Evidence{}).Runs {
		if r.Status.State.Running != nil {
			ids = append(ids, podstate.ShortID(r.ID))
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
		for _, r := range Join(pod, Evidence{}).Runs {
			if running := r.Status.State.Running; running != nil && running.StartedAt.Time.Before(booted) && !wire.Finished(pod) {
				ids = append(ids, podstate.ShortID(r.ID))
				continue
			}
			if r.Ended == nil {
				r = r.Previous()
			}
			if !r.StatusLost() || r.ID == "" {
				continue
			}
			if r.Ended.StartedAt.Time.Before(booted) && r.Ended.FinishedAt.After(booted.Add(-noticeWithin)) {
				ids = append(ids, podstate.ShortID(r.ID))
			}
		}
		return ids, len(ids) > 0
	}
}
