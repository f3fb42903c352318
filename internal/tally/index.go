package tally

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Index knows which deaths of one namespace are counted in some record's field "trimmed". A pod whose record was trimmed can
// have one all the same: it has restarted again, or late evidence has come, or the trimmer was stopped before it could delete
// the record. With the Index, each death counts once in every such state.
type Index struct {
	pods     map[string]api.Progress
	ended    map[string]bool
	absorbed map[string]bool
}

// NewIndex returns an empty one.
func NewIndex() *Index {
	return &Index{pods: map[string]api.Progress{}, ended: map[string]bool{}, absorbed: map[string]bool{}}
}

// PodKey stands for a pod in api.Trimmed.
func PodKey(pod types.UID) string {
	sum := sha256.Sum256([]byte(pod))
	return hex.EncodeToString(sum[:5])
}

// Add takes a record's field, which may be nil.
func (x *Index) Add(trimmed *api.Trimmed) {
	if trimmed == nil {
		return
	}
	for key, progress := range trimmed.Pods {
		x.pods[key] = Further(x.pods[key], progress)
	}
	for _, key := range trimmed.EndedPods {
		x.ended[key] = true
	}
	for _, id := range trimmed.Absorbed {
		x.absorbed[id] = true
	}
}

// Further returns the one of a pod's two that is further on.
func Further(a, b api.Progress) api.Progress {
	if b.Deaths() > a.Deaths() {
		return b
	}
	return a
}

// Counted returns how many of a pod's deaths are counted as trimmed. It is nil for a pod among the EndedPods.
func (x *Index) Counted(podKey string) api.Progress { return x.pods[podKey] }

// Absorbed reports whether another record has taken over a record's field "trimmed".
func (x *Index) Absorbed(trimmed *api.Trimmed) bool { return x.absorbed[trimmed.ID] }

// Trimmed returns the deaths that a record counts for others.
func (x *Index) Trimmed(e *api.PodEpitaph) []Span {
	if e.Trimmed == nil || x.Absorbed(e.Trimmed) {
		return nil
	}
	return spansOf(e, e.Trimmed.Deaths)
}

// Own returns the deaths of a record's own pod, but for those that are counted as trimmed.
func (x *Index) Own(e *api.PodEpitaph) []Span {
	key := PodKey(e.Record.PodUID)
	counted := x.pods[key]
	further := ProgressOf(&e.Record).Deaths() - counted.Deaths()
	if x.ended[key] || further == 0 {
		return nil
	}
	all := own(e)
	if counted == nil {
		return all
	}
	var before, since []Span
	var undated int32
	for _, s := range all {
		if !s.BeforeRecord {
			since = append(since, s)
			continue
		}
		if s.Container > 0 && int(s.Container) < len(counted) {
			s.Count -= counted[s.Container]
		}
		if s.Count > 0 {
			before = append(before, s)
			undated += s.Count
		}
	}
	if further < 0 { // the kubelet has begun to count afresh
		return since
	}
	if e.Record.Counted != nil {
		further = max(further-e.Record.Counted.Routine, 1)
	}
	return latest(slices.Concat(before, latest(since, max(further-undated, 1))), further)
}

// own is oldest first. It leaves out a success, which has a record only because a process in it crashed.
func own(e *api.PodEpitaph) []Span {
	r := &e.Record
	spans := Earlier(e)
	if r.ReasonCode != api.Completed || r.Restart {
		spans = append(spans, At(r.Tally()))
	}
	if r.End != nil {
		spans = append(spans, At(r.Latest().Tally()))
	}
	slices.SortStableFunc(spans, byLast)
	return spans
}

// latest keeps so many deaths, from the end.
func latest(spans []Span, deaths int32) []Span {
	for i, s := range slices.Backward(spans) {
		if s.Count >= deaths {
			spans[i].RanSeconds = s.RanSeconds * int64(deaths) / int64(s.Count)
			spans[i].Count = deaths
			return spans[i:]
		}
		deaths -= s.Count
	}
	return spans
}

// ProgressOf follows from the kubelet's counts of restarts, so a record that is made afresh goes on where the last one ended. It
// has at least one death.
func ProgressOf(r *api.PodRecord) api.Progress {
	progress := api.Progress{0}
	if r.Counted != nil {
		progress = append(progress, r.Counted.Restarts...)
	} else {
		for _, c := range r.Containers {
			progress[0] += LastJudged(c)
		}
	}
	if !r.Latest().Restart || progress.Deaths() == 0 {
		progress[0]++
	}
	return progress
}

// LastJudged returns the number of a container's last run that has had a verdict, or 0. It is for records without Counted.
func LastJudged(c api.ContainerRecord) int32 {
	for _, run := range slices.Backward(c.Attempts) {
		switch {
		case run.ReasonCode == "":
		case run.Number == 0: // the oldest records do not say whether the next run had begun
			return c.Restarts + 1
		default:
			return run.Number
		}
	}
	return 0
}
