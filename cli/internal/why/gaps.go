package why

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/tally"

	"epitaph.dev/epitaph/cli/internal/history"
	"epitaph.dev/epitaph/cli/internal/output"
)

// addSurvey adds the deaths that only the pods tell of.
func (ex *explanation) addSurvey(s history.Survey) {
	ended := map[types.UID]bool{}
	for _, e := range ex.pods {
		ended[e.Record.PodUID] = !e.Record.Latest().Restart
	}
	ex.pods = history.WithStandIns(ex.pods, s.Dead)
	if unjudged := slices.DeleteFunc(s.Unjudged, func(e api.PodEpitaph) bool { return ended[e.Record.PodUID] }); len(unjudged) > 0 {
		ex.unjudged = true
		ex.remark("No verdict has come yet for %s that failed. If none does, see: kubectl epitaph status", output.Plural(len(unjudged), "pod"))
	}
}

// addTrimming says where trimming may have removed deaths of the subject from that time on. all are the records that were read,
// and mayCount reports whether the trimmed ones that a record counts may be the subject's.
func (ex *explanation) addTrimming(all []api.PodEpitaph, since time.Time, mayCount func(*api.PodEpitaph) bool) {
	index := tally.NewIndex()
	var lostUntil time.Time
	for _, e := range all {
		index.Add(e.Trimmed)
		if until := e.TrimmedUntil(); until.After(lostUntil) {
			lostUntil = until
		}
	}
	repeats := 0
	for i := range all {
		if all[i].Trimmed == nil || !mayCount(&all[i]) {
			continue
		}
		for _, span := range index.Trimmed(&all[i]) {
			if !span.Last.Before(since) {
				repeats += int(span.Count)
			}
		}
	}
	if repeats > 0 {
		ex.trimmed = true
		ex.remark("The records of up to %s were trimmed as repeats. They still count in: kubectl epitaph report", output.Plural(repeats, "death"))
	}
	if !lostUntil.IsZero() && !lostUntil.Before(since) {
		ex.trimmed = true
		ex.remark("Deleted pods may be missing: --record-max-count has removed records up to %s.", lostUntil.Local().Format(time.DateTime))
	}
}

// remark adds a sentence to the note.
func (ex *explanation) remark(format string, args ...any) {
	ex.note += output.OnlyIf(ex.note != "", " ") + fmt.Sprintf(format, args...)
}
