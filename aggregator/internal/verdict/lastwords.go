package verdict

import (
	"slices"
	"strings"

	"epitaph.dev/epitaph/aggregator/internal/verdict/decision"
	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	"epitaph.dev/epitaph/aggregator/internal/verdict/fact"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/lastwords"
	"epitaph.dev/epitaph/internal/podstate"
)

// lastWordsOf takes those of the cause's container. For a cause that stopped a whole pod, that is the init container that it
// stopped, or its first main container that has any. It also reports whether the end of a log was at hand.
func lastWordsOf(p *evidence.Pod, d decision.Decision) (words *api.LastWords, hadLog bool) {
	c := d.Cause
	over := c.Stage == podstate.Ended || c.Stage == podstate.Restarted
	if !over || d.Routine || api.RefusesLastWords(p) {
		return nil, false
	}
	for _, r := range c.Runs(p) {
		helper := r.Sidecar() || r.Init && !r.StoppedByRuntime()
		if !r.Started() || helper && !c.Run.Started() {
			continue
		}
		tail := p.LogTails[r.ID]
		hadLog = hadLog || tail != nil
		words = &api.LastWords{Container: r.Spec.Name, Run: podstate.ShortID(r.ID), Log: tail.GetLines(), Message: tail.GetMessage()}
		words.MillisecondsBefore = tail.GetMillisecondsBefore()
		if _, failedWith := fact.Find[fact.LoggedError](d.Facts); failedWith {
			words.Headline = tail.GetHeadline()
		}
		if podstate.Quotable(p.Pod, r.Spec) {
			if words.Message == nil && r.Ended != nil && !r.StatusLost() {
				words.Message = lastwords.Message(r.Ended.Message)
			}
			words.Message = slices.Concat(words.Message, lastwords.Message(c.Output))
		}
		if repeats(words.Message, words.Log) {
			words.Message = nil
		}
		if words.Log != nil || words.Message != nil {
			return words, hadLog
		}
	}
	return nil, hadLog
}

// repeats holds for a message that the kubelet took from the log, under FallbackToLogsOnError.
func repeats(message, log []string) bool {
	return len(message) > 0 && len(log) > 0 && strings.TrimSpace(message[len(message)-1]) == strings.TrimSpace(log[len(log)-1])
}
