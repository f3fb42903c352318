package verdict

import (
	"slices"
	"strings"

	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/podstate"
)

// addLastWords takes those of the verdict's container. For a verdict on a whole pod, that is its first main container
// that has any.
func (v *Verdict) addLastWords(runs []run, e Evidence) {
	for _, r := range runs {
		chosen := r.id == v.Run || v.Run == "" && !r.init
		if v.Routine || r.id == "" || !chosen || api.RefusesLastWords(r.pod) {
			continue
		}
		tail := e.LogTails[r.id]
		words := &api.LastWords{Container: r.spec.Name, Run: short(r.id), Log: tail.GetLines(), Message: tail.GetMessage()}
		if podstate.Quotable(r.pod, r.spec) {
			if words.Message == nil && r.ended != nil && !r.statusLost() {
				words.Message = lastwords.Message(r.ended.Message)
			}
			words.Message = slices.Concat(words.Message, lastwords.Message(v.output))
		}
		if repeats(words.Message, words.Log) {
			words.Message = nil
		}
		if tail != nil {
			v.basis = append(v.basis, basisLog)
		}
		if words.Log != nil || words.Message != nil {
			v.LastWords = words
			return
		}
	}
}

// repeats holds for a message that the kubelet took from the log, under FallbackToLogsOnError.
func repeats(message, log []string) bool {
	return len(message) > 0 && len(log) > 0 && strings.TrimSpace(message[len(message)-1]) == strings.TrimSpace(log[len(log)-1])
}
