package growth

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Window is how far back a Series goes.
const Window = time.Hour

// maxPoints bounds a Series at 2 KiB.
const maxPoints = 128

type point struct {
	at    time.Duration // since the origin
	value int64
}

// Series is the last hour of a figure, as a line through its samples. When it is full, it drops the point that matters
// least to its shape.
type Series struct {
	origin time.Time
	points []point
}

// Add ignores a sample that is no later than the last.
func (s *Series) Add(at time.Time, value int64) {
	if len(s.points) == 0 {
		s.origin = at
	}
	p := point{at.Sub(s.origin), value}
	n := len(s.points)
	switch {
	case n > 0 && p.at <= s.points[n-1].at:
		return
	case n > 1 && s.points[n-1].value == value && s.points[n-2].value == value:
		s.points = s.points[:n-1]
	case n == maxPoints:
		s.thin()
	}
	s.points = append(s.points, p)
	start := p.at - Window
	if s.points[0].at < start {
		first := point{start, s.at(start)}
		s.points = slices.Replace(s.points, 0, s.after(start), first)
	}
}

// thin drops the point that is nearest to the line between its neighbours. It favours keeping recent points, since
// forecasts rest on them.
func (s *Series) thin() {
	now := s.points[len(s.points)-1].at
	drop := 1
	least := math.Inf(1)
	for i := 1; i < len(s.points)-1; i++ {
		p := s.points[i]
		deviation := math.Abs(float64(p.value - between(s.points[i-1], s.points[i+1], p.at)))
		weight := deviation / (now - p.at + time.Minute).Seconds()
		if weight < least {
			drop, least = i, weight
		}
	}
	s.points = slices.Delete(s.points, drop, drop+1)
}

func between(a, b point, at time.Duration) int64 {
	return a.value + int64(float64(b.value-a.value)*float64(at-a.at)/float64(b.at-a.at))
}

// after is the index of the first point later than at.
func (s *Series) after(at time.Duration) int {
	i, _ := slices.BinarySearchFunc(s.points, at+1, func(p point, at time.Duration) int { return cmp.Compare(p.at, at) })
	return i
}

func (s *Series) at(at time.Duration) int64 {
	i := s.after(at)
	switch {
	case len(s.points) == 0:
		return 0
	case i == 0:
		return s.points[0].value
	case i == len(s.points):
		return s.points[i-1].value
	default:
		return between(s.points[i-1], s.points[i], at)
	}
}

// At is the value at a time. The line is flat before its first sample and after its last.
func (s *Series) At(at time.Time) int64 { return s.at(at.Sub(s.origin)) }

// Rise is the climb from a low to the last sample.
type Rise struct {
	Amount int64
	// From is when it left the low, and Over how long it took to get to the top. Both ignore the first and last 1% of the rise.
	From time.Time
	Over time.Duration
}

// Rise begins at the lowest value since a time. The zero time means the whole Window.
func (s *Series) Rise(since time.Time) Rise {
	if len(s.points) == 0 {
		return Rise{}
	}
	last := s.points[len(s.points)-1]
	start := min(max(since.Sub(s.origin), s.points[0].at), last.at)
	points := append([]point{{start, s.at(start)}}, s.points[s.after(start):]...)
	low := slices.MinFunc(points, func(a, b point) int { return cmp.Compare(a.value, b.value) }).value
	margin := (last.value - low) / 100
	from := len(points) - 1
	for points[from].value > low+margin {
		from--
	}
	to := from
	for points[to].value < last.value-margin {
		to++
	}
	return Rise{last.value - low, s.origin.Add(points[from].at), points[to].at - points[from].at}
}
