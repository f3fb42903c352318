package diskmonitor

import (
	"slices"
	"time"

	"epitaph.dev/epitaph/agent/internal/growth"
)

// Growth counts once it has lasted for three spans in a row, and only if it would reach the threshold within the horizon.
// Short spans have short horizons, so that unpacking one file raises no warning for a disk that would take half an hour to fill.
var forecastWindows = []struct{ span, horizon time.Duration }{
	{5 * time.Second, 150 * time.Second},
	{20 * time.Second, 10 * time.Minute},
	{time.Minute, 30 * time.Minute},
	{5 * time.Minute, 30 * time.Minute},
}

// forecast says how long the use will take to grow by room, if that is within a horizon.
func forecast(used *growth.Series, room int64, now time.Time) (left time.Duration, soon bool) {
	for _, o := range forecastWindows {
		var steps [3]int64 // the latest first
		for i := range steps {
			end := now.Add(-time.Duration(i) * o.span)
			steps[i] = used.At(end) - used.At(end.Add(-o.span))
		}
		latest := steps[0]
		lastQuarter := used.At(now) - used.At(now.Add(-o.span/4))
		slices.Sort(steps[:])
		if steps[0] <= 0 || lastQuarter < latest/16 { // it has not lasted three spans, or has stopped
			continue
		}
		// The median ignores one large step, and the latest step follows growth that slows.
		perSpan := min(steps[1], latest)
		spans := float64(room) / float64(perSpan)
		if spans <= float64(o.horizon/o.span) {
			return time.Duration(spans * float64(o.span)).Round(time.Second), true
		}
	}
	return 0, false
}
