package diskmonitor

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/trend"
)

// Growth counts once it has lasted for three spans. The shorter it has lasted, the nearer the end must be, so that
// unpacking one file raises no warning for a disk that it would take half an hour to fill.
var outlooks = []struct{ span, horizon time.Duration }{
	{5 * time.Second, 150 * time.Second},
	{20 * time.Second, 10 * time.Minute},
	{time.Minute, 30 * time.Minute},
	{5 * time.Minute, 30 * time.Minute},
}

// forecast says when the use will have grown by room, if that is soon.
func forecast(used *trend.Series, room int64, now time.Time) (left time.Duration, soon bool) {
	for _, o := range outlooks {
		var steps [3]int64 // the latest first
		for i := range steps {
			end := now.Add(-time.Duration(i) * o.span)
			steps[i] = used.At(end) - used.At(end.Add(-o.span))
		}
		latest := steps[0]
		lastQuarter := used.At(now) - used.At(now.Add(-o.span/4))
		slices.Sort(steps[:])
		if steps[0] <= 0 || lastQuarter < latest/16 { // it has yet to last, or has ended
			continue
		}
		// The median passes over one large step, and the latest follows growth that slows.
		if spans := float64(room) / float64(min(steps[1], latest)); spans <= float64(o.horizon/o.span) {
			return time.Duration(spans * float64(o.span)).Round(time.Second), true
		}
	}
	return 0, false
}
