package podrecords

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const (
	// maxRecordBytes leaves room within 8 KiB for the object's metadata, managed fields included. The counts of a crash loop
	// come on top, within tally.MaxBytes, so that they never cost it its timeline.
	maxRecordBytes = 6400
	maxAttempts    = 5
	// A record that is short of room keeps fewMoments before it keeps the earlier attempts.
	maxMoments, fewMoments = 12, 4
	maxEndReasonBytes      = 300
	// loopPause is how long the kubelet remembers a crash loop.
	loopPause = 10 * time.Minute
)

// merge adds a verdict to a stored record, which may be empty. It keeps the earlier attempts and moments as far as they fit,
// and counts the earlier deaths back to the horizon.
func merge(stored *api.PodEpitaph, now api.PodRecord, horizon time.Time) api.PodRecord {
	old := *stored.Record.DeepCopy()
	if isStale(*old.Latest(), now) || isOvertaken(&old, &now) {
		return stored.Record
	}
	keepsLoop := interruptsLoop(&old, &now)
	now.Earlier, now.Counted = count(stored, &now, !keepsLoop, horizon)
	now.Restarts = nil
	now.Timeline = mergeTimeline(old.Timeline, now.Timeline)
	if keepsLoop {
		old.Earlier, old.Counted, old.Timeline = now.Earlier, now.Counted, now.Timeline
		old.End = endOf(&now)
		return fit(old)
	}
	if now.Restart {
		now.End = old.End
	}
	if old.Owner != nil { // the ReplicaSet that led to it may be gone
		now.Owner = old.Owner
	}
	now.Controller = cmp.Or(now.Controller, old.Controller)
	if now.Controller != nil && now.Owner != nil && now.Controller.UID == now.Owner.UID {
		now.Controller = nil
	}
	now.HasLastWords = now.HasLastWords || old.HasLastWords
	now.Started = cmp.Or(now.Started, old.Started)
	now.Index = cmp.Or(now.Index, old.Index)
	now.Step = cmp.Or(now.Step, old.Step)
	now.Revision = cmp.Or(now.Revision, old.Revision)
	if now.Image == "" { // only the pod's name was left of it
		now.Image, now.Requests, now.Limits, now.RanSeconds = old.Image, old.Requests, old.Limits, old.RanSeconds
	}
	if now.Peaks == nil {
		now.Peaks = old.Peaks
	}
	for _, earlier := range old.Containers {
		i := slices.IndexFunc(now.Containers, func(c api.ContainerRecord) bool { return c.Name == earlier.Name })
		if i < 0 {
			now.Containers = append(now.Containers, earlier)
		} else {
			now.Containers[i] = mergeContainer(earlier, now.Containers[i])
		}
	}
	return fit(now)
}

func mergeTimeline(old, now []api.Moment) []api.Moment {
	all := slices.Concat(old, now)
	slices.SortFunc(all, func(a, b api.Moment) int { return cmp.Or(a.Time.Compare(b.Time.Time), cmp.Compare(a.What, b.What)) })
	all = slices.CompactFunc(all, func(a, b api.Moment) bool { return a.Time.Equal(&b.Time) && a.What == b.What })
	return last(all, maxMoments)
}

// interruptsLoop holds where a pod is taken away in a crash loop. What its owner needs to know is then why it was crashing.
func interruptsLoop(old, now *api.PodRecord) bool {
	takenAway := slices.Contains([]api.ReasonCode{api.Deleted, api.EvictedByAPI, api.Preempted, api.TaintEviction}, now.ReasonCode)
	if !takenAway || now.Restart || !old.Restart {
		return false
	}
	container, run := old.OwnRun()
	neverRanAgain := slices.ContainsFunc(now.Containers, func(c api.ContainerRecord) bool {
		return c.Name == container && c.Attempts[0].ID == run.ID
	})
	repeated := slices.ContainsFunc(now.Restarts, func(r api.Restarts) bool { return r.Container == container && r.Count > 1 })
	recent := now.Time.Sub(old.Time.Time) < loopPause+2*time.Duration(old.RanSeconds)*time.Second
	return old.End != nil || old.Fault != api.FaultNode && recent && (repeated || neverRanAgain)
}

func endOf(r *api.PodRecord) *api.PodEnd {
	return &api.PodEnd{
		Time: r.Time, ReasonCode: r.ReasonCode, Reason: text.Clean(r.Reason, maxEndReasonBytes), Caller: r.Caller,
		Fault: r.Fault, Retryable: r.Retryable, Evidence: r.Evidence, Requests: r.Requests, RanSeconds: r.RanSeconds,
	}
}

// isOvertaken holds for a verdict on a restart that the record has counted and left behind.
func isOvertaken(old, now *api.PodRecord) bool {
	i := slices.IndexFunc(now.Restarts, func(r api.Restarts) bool { return r.Judged })
	if i < 0 || !old.Restart || old.Counted == nil || i >= len(old.Counted.Restarts) {
		return false
	}
	return now.Restarts[i].Count <= old.Counted.Restarts[i] && now.Time.Unix() <= old.Time.Unix() && !sameDeath(old, now)
}

// isStale holds for a verdict from the API alone on a death that has a better one. It comes of a cache that is behind, or
// of a slow write. A node's death is dated otherwise than its pods', and only a panic is never taken back.
func isStale(old, now api.PodRecord) bool {
	switch {
	case now.Evidence != api.EvidenceAPIOnly || old.Evidence == api.EvidenceAPIOnly || old.Restart != now.Restart:
		return false
	case old.ReasonCode.Info().Fault == api.FaultNode:
		return old.ReasonCode == api.NodeKernelPanic && now.ReasonCode == api.Unknown && !now.Restart
	}
	return old.Evidence == api.EvidenceComplete && old.Time.Unix() == now.Time.Unix()
}

// mergeContainer adds one attempt. Where it is known already, the kernel's evidence for it may have been dropped since.
func mergeContainer(old, now api.ContainerRecord) api.ContainerRecord {
	attempts := slices.Clone(old.Attempts)
	added := now.Attempts[0]
	if i := slices.IndexFunc(attempts, func(a api.Attempt) bool { return a.ID == added.ID }); i >= 0 {
		known := attempts[i]
		added.Finished = cmp.Or(added.Finished, known.Finished)
		added.ExitCode = cmp.Or(added.ExitCode, known.ExitCode)
		added.Signal = cmp.Or(added.Signal, known.Signal)
		added.ReasonCode = cmp.Or(added.ReasonCode, known.ReasonCode)
		attempts = slices.Delete(attempts, i, i+1)
	}
	now.ExitCode = added.ExitCode
	now.Signal = added.Signal
	now.Attempts = last(append(attempts, added), maxAttempts)
	return now
}

func last[T any](all []T, n int) []T { return all[max(len(all)-n, 0):] }

// fit cuts a record to its bound, in the order of the cases below. The verdict's own container and run always stay.
func fit(r api.PodRecord) api.PodRecord {
	room := maxRecordBytes
	if r.HasLastWords {
		room -= maxLastWordsBytes + lastWordsMetadataBytes
	}
	for {
		sized := r
		sized.Earlier = nil
		encoded, _ := json.Marshal(sized) // it has no field that can fail
		keptLabels, _ := json.Marshal(r.Labels)
		switch {
		case len(encoded)+2*len(keptLabels) <= room: // the object's metadata repeats them, and its managed fields name them
			return r
		case len(r.Containers) > 4:
			r.Containers = r.Containers[:len(r.Containers)-1]
		case len(r.Containers) > 1 && dropAttempt(r.Containers[1:]):
		case len(r.Timeline) > fewMoments:
			r.Timeline = r.Timeline[1:]
		case dropAttempt(r.Containers):
		case len(r.Containers) > 1:
			r.Containers = r.Containers[:len(r.Containers)-1]
		case len(r.Timeline) > 0:
			r.Timeline = r.Timeline[1:]
		case r.Labels != nil:
			r.Labels = nil
		case r.Facts != nil && len(r.Reason) <= 512:
			r.Facts = nil
		case len(r.Reason) > 128: // JSON takes six bytes for each "<"
			r.Reason = text.Clean(r.Reason, len(r.Reason)-64)
		case r.End != nil && len(r.End.Reason) > 64:
			r.End.Reason = text.Clean(r.End.Reason, 64)
		case r.Advice != "":
			r.Advice = ""
		case r.Image != "":
			r.Image, r.Limits = "", nil
		default:
			return r
		}
	}
}

// dropAttempt drops the oldest attempt of the last container that has several, and reports whether there was one.
func dropAttempt(containers []api.ContainerRecord) bool {
	for i, c := range slices.Backward(containers) {
		if len(c.Attempts) > 1 {
			containers[i].Attempts = c.Attempts[1:]
			return true
		}
	}
	return false
}
