package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/podstate"
	"epitaph.dev/epitaph/internal/text"
	"epitaph.dev/epitaph/internal/wire"
)

const maxMomentBytes, maxPeaks = 200, 3

// Record sets out a verdict and its evidence. It has one attempt for each container; earlier ones are in the record
// that it replaces.
func (v Verdict) Record(pod *corev1.Pod, e Evidence) api.PodRecord {
	record := api.PodRecord{
		PodName: pod.Name, PodUID: pod.UID, NodeName: pod.Spec.NodeName, Time: metav1.NewTime(v.Time), Restart: v.Stage == Restarted,
		ReasonCode: v.Code, Reason: v.Reason, Caller: v.Caller, Fault: v.Fault, Retryable: v.Retryable, Culprit: v.Culprit,
	}
	record.Advice = v.Advice()
	if v.Facts != (api.Facts{}) {
		record.Facts = &v.Facts
	}
	record.Evidence = api.EvidenceComplete
	if v.apiOnly {
		record.Evidence = api.EvidenceAPIOnly
	}
	record.Started = pod.Status.StartTime
	v.addCost(&record, pod, e)
	record.Restarts = v.restarts(&record, pod, e)
	record.Controller = podstate.Controller(pod)
	record.Peaks = e.peaks()
	note := func(at time.Time, format string, args ...any) {
		if !at.IsZero() {
			what := text.Clean(fmt.Sprintf(format, args...), maxMomentBytes)
			record.Timeline = append(record.Timeline, api.Moment{Time: metav1.NewTime(at).Rfc3339Copy(), What: what})
		}
	}
	for _, event := range e.Events {
		note(event.Last, "%s from %s: %s", event.Reason, cmp.Or(event.Source, "an unknown source"), event.Message)
	}
	for _, oom := range e.OOMs {
		note(oom.Time, "The kernel killed %s for lack of memory.", process(oom.GetKill().GetVictim()))
	}
	note(e.DeletedAt, "The pod's deletion was asked for.")

	for _, r := range lastRuns(pod, e) {
		if !r.over() || v.isOnPrevious(r, e) {
			r = r.previous(e)
		}
		if !r.over() {
			continue
		}
		attempt := r.attempt(v)
		record.Containers = append(record.Containers, api.ContainerRecord{
			Name: r.spec.Name, ExitCode: attempt.ExitCode, Signal: attempt.Signal,
			Restarts: r.status.RestartCount, Attempts: []api.Attempt{attempt},
		})
		if attempt.Finished == nil || attempt.ExitCode == nil {
			continue
		}
		if stop := r.stop(); stop != nil {
			at := r.finished().Add(-stop.GetBeforeExit().AsDuration())
			note(at, `Container "%s" got %s from %s.`, r.spec.Name, signalName(stop.GetNumber()), process(stop.GetSender()))
		}
		note(r.finished(), `Container "%s" ended with code %d.`, r.spec.Name, r.code())
	}
	// The verdict's own container comes first, so that it is the last to be cut for room.
	if i := slices.IndexFunc(record.Containers, func(c api.ContainerRecord) bool { return c.Name == v.Container }); i > 0 {
		record.Containers[0], record.Containers[i] = record.Containers[i], record.Containers[0]
	}
	return record
}

// peaks are the largest few.
func (e Evidence) peaks() (peaks []api.Peak) {
	own := e.Shares[wire.Disk].Own
	most := map[string]int64{"": own.GetHeld()}
	if own.GetPlace().GetKind() == wire.EmptyDir {
		most[own.GetPlace().GetName()] = own.GetHeld()
	}
	for key, use := range e.Overruns {
		most[key.Volume] = max(most[key.Volume], wire.Held(use))
	}
	for volume, bytes := range most {
		if bytes > 0 {
			peaks = append(peaks, api.Peak{Volume: volume, Bytes: bytes})
		}
	}
	slices.SortFunc(peaks, func(a, b api.Peak) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Volume, b.Volume)) })
	return peaks[:min(len(peaks), maxPeaks)]
}

func (r run) attempt(v Verdict) api.Attempt {
	attempt := api.Attempt{ID: short(r.id), Number: r.number()}
	if r.ended != nil && !r.ended.FinishedAt.IsZero() {
		attempt.Finished = &r.ended.FinishedAt
	}
	if r.exit != nil || !r.statusLost() {
		attempt.ExitCode = new(r.code())
	}
	if fatal := r.exit.GetFatalSignal(); fatal != nil {
		attempt.Signal = signalName(fatal.GetNumber())
	}
	if v.Run == r.id {
		attempt.ReasonCode = v.Code
	}
	return attempt
}

// ChildOOM describes an OOM kill in a container that may live on.
func ChildOOM(pod *corev1.Pod, oom OOM) string {
	where := "this pod"
	for _, r := range lastRuns(pod, Evidence{}) {
		if r.id == oom.GetContainerId() {
			where = `container "` + r.spec.Name + `"`
		}
	}
	return fmt.Sprintf("The kernel killed %s in %s for lack of memory. It was not the main process.",
		process(oom.GetKill().GetVictim()), where)
}
