package verdict

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/wording"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/wire"
)

const maxPeaks = 3

// Record sets out a verdict and its evidence. It has one attempt for each container; earlier ones are in the record
// that it replaces.
func (v Verdict) Record(pod *corev1.Pod, e evidence.Evidence) api.PodRecord {
	p := evidence.Join(pod, e)
	record := api.PodRecord{
		PodName: pod.Name, PodUID: pod.UID, NodeName: pod.Spec.NodeName, Controller: podstate.Controller(pod),
		Started: pod.Status.StartTime, Time: metav1.NewTime(v.Time), Restart: v.Restart,
		ReasonCode: v.Code, Reason: v.Reason, Advice: v.Advice, Facts: api.FactsOf(v.Facts),
		Caller: v.Caller, Fault: v.Fault, Retryable: v.Retryable, Culprit: v.Culprit,
		Evidence: api.EvidenceComplete, Peaks: peaks(e),
		Exceeded: v.exceeded,
		Index:    podstate.Index(pod), Step: podstate.Step(pod), Revision: podstate.Revision(pod), IgnoredByJob: v.IgnoredByJob,
	}
	if e.Tie != nil && !e.Tie.OtherGroup {
		record.Began = new(metav1.NewMicroTime(e.Tie.Began))
	} else if v.End != nil && !v.End.Began.IsZero() {
		record.Began = new(metav1.NewMicroTime(v.End.Began))
	}
	if v.apiOnly {
		record.Evidence = api.EvidenceAPIOnly
	}
	v.addCost(&record, p)
	record.Restarts = v.restarts(&record, p)

	var ended []evidence.Run
	for _, r := range p.Runs {
		if !r.Over() || v.Restart && isOnPrevious(r, v.Container, v.Run) {
			r = r.Previous()
		}
		if !r.Over() {
			continue
		}
		ended = append(ended, r)
		attempt := v.attempt(r)
		record.Containers = append(record.Containers, api.ContainerRecord{
			Name: r.Spec.Name, ExitCode: attempt.ExitCode, Signal: attempt.Signal,
			Restarts: r.Status.RestartCount, Attempts: []api.Attempt{attempt},
		})
	}
	record.Timeline = wording.Timeline(p, ended)
	// The verdict's own container comes first, so that it is the last to be cut for room.
	if i := slices.IndexFunc(record.Containers, func(c api.ContainerRecord) bool { return c.Name == v.Container }); i > 0 {
		record.Containers[0], record.Containers[i] = record.Containers[i], record.Containers[0]
	}
	return record
}

// peaks are the largest few.
func peaks(e evidence.Evidence) (peaks []api.Peak) {
	own := e.Shares[wire.Disk].Own
	most := map[string]int64{"": own.GetHeld()}
	if own.GetPlace().GetKind() == wire.EmptyDir {
		most[own.GetPlace().GetName()] = own.GetHeld()
	}
	for limit, use := range e.Overruns {
		most[limit.Volume] = max(most[limit.Volume], wire.Held(use))
	}
	for volume, bytes := range most {
		if bytes > 0 {
			peaks = append(peaks, api.Peak{Volume: volume, Bytes: bytes})
		}
	}
	slices.SortFunc(peaks, func(a, b api.Peak) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Volume, b.Volume)) })
	return peaks[:min(len(peaks), maxPeaks)]
}

func (v Verdict) attempt(r evidence.Run) api.Attempt {
	attempt := api.Attempt{ID: podstate.ShortID(r.ID), Number: r.Number()}
	if r.Ended != nil && !r.Ended.FinishedAt.IsZero() {
		attempt.Finished = &r.Ended.FinishedAt
	}
	if !r.EndLost() {
		attempt.ExitCode = new(r.Code())
	}
	if r.Exit.GetFatalSignal() != nil {
		attempt.Signal = r.Fatal().String()
	}
	if v.Run == r.ID {
		attempt.ReasonCode = v.Code
	}
	return attempt
}
