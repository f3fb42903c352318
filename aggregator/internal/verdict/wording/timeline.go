package wording

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/aggregator/internal/verdict/evidence"
	api "epitaph.dev/epitaph/api/v1alpha1"
	"epitaph.dev/epitaph/internal/text"
)

const maxMomentBytes = 200

// Timeline sets out what happened to a pod, with the ends of those runs. It is in no order.
func Timeline(p *evidence.Pod, ended []evidence.Run) (moments []api.Moment) {
	note := func(at time.Time, format string, args ...any) {
		if !at.IsZero() {
			what := text.Clean(fmt.Sprintf(format, args...), maxMomentBytes)
			moments = append(moments, api.Moment{Time: metav1.NewTime(at).Rfc3339Copy(), What: what})
		}
	}
	for _, event := range p.Events {
		note(event.Last, "%s from %s: %s", event.Reason, cmp.Or(event.Source, "an unknown source"), event.Message)
	}
	for _, oom := range p.OOMs {
		note(oom.Time, "The kernel killed %s for lack of memory.", process(oom.GetKill().GetVictim()))
	}
	note(p.DeletedAt, "The pod's deletion was asked for.")
	for _, r := range ended {
		if r.Ended == nil || r.Ended.FinishedAt.IsZero() || r.EndLost() {
			continue
		}
		if stop := r.Stop(); stop != nil {
			at := r.Finished().Add(-stop.GetBeforeExit().AsDuration())
			note(at, `Container "%s" got %s from %s.`, r.Spec.Name, evidence.Signal(stop.GetNumber()), process(stop.GetSender()))
		}
		note(r.Finished(), `Container "%s" ended with code %d.`, r.Spec.Name, r.Code())
	}
	return moments
}
