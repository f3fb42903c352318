package report

import "time"

// maxPoints bounds a trend.
const maxPoints = 366

// Point counts the deaths in one step from its start.
type Point struct {
	Start          time.Time `json:"start"`
	Deaths         int       `json:"deaths"`
	PlatformDeaths int       `json:"platformDeaths"`
}

// Day is in UTC.
type Day struct {
	Date           string `json:"date"`
	Deaths         int    `json:"deaths"`
	PlatformDeaths int    `json:"platformDeaths"`
}

// stepFor gives a period of under five days at most 24 steps.
func stepFor(period time.Duration) time.Duration {
	const most = 24
	for _, step := range []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour, 3 * time.Hour, 6 * time.Hour} {
		if period.Round(time.Minute) <= most*step && period < 5*24*time.Hour {
			return step
		}
	}
	return 24 * time.Hour
}

// trend has the steps without a death too.
func trend(all []deaths, since, until time.Time, step time.Duration) []Point {
	last := until.UTC().Truncate(step)
	count := min(max(int(last.Sub(since.Truncate(step))/step)+1, 1), maxPoints)
	first := last.Add(-time.Duration(count-1) * step)
	points := make([]Point, count)
	for i := range points {
		points[i].Start = first.Add(time.Duration(i) * step)
	}
	indexOf := func(t time.Time) int { return min(max(int(t.Sub(first)/step), 0), count-1) } // a node's clock may be ahead
	for _, d := range all {
		rest := d.Span
		for i, end := indexOf(d.First), indexOf(d.Last); i <= end; i++ {
			within := rest
			if i < end {
				within, rest = rest.Split(points[i+1].Start)
			}
			points[i].Deaths += int(within.Count)
			if d.platformsFault() {
				points[i].PlatformDeaths += int(within.Count)
			}
		}
	}
	return points
}

func byDay(all []deaths, since, until time.Time) (days []Day) {
	for _, p := range trend(all, since, until, 24*time.Hour) {
		days = append(days, Day{p.Start.Format(time.DateOnly), p.Deaths, p.PlatformDeaths})
	}
	return days
}
